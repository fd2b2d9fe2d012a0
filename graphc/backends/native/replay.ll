; Replaying a command list, whose format is that of ir/commands.py.

declare i64 @llvm.readcyclecounter()

define internal i64 @word(ptr %words, i64 %position) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %position
  %word = load i64, ptr %at
  ret i64 %word
}

define internal void @set(ptr %frame, i64 %register, i64 %value) alwaysinline {
  %at = getelementptr i64, ptr %frame, i64 %register
  store i64 %value, ptr %at
  ret void
}

; Run commands from the frame's position on. Return 0 at the end, or the number of a handler.
define i64 @replay(ptr %words, ptr %frame) {
entry:
  %values = alloca [$MOST_OPERANDS x i64]
  store [$MOST_OPERANDS x i64] zeroinitializer, ptr %values
  %first = call i64 @word(ptr %frame, i64 $POSITION)
  call void @set(ptr %frame, i64 $STATUS, i64 0)
  br label %fetch
fetch:
  %position = phi i64 [%first, %entry], [%following, %next], [%c, %compare]
  %command = getelementptr i64, ptr %words, i64 %position
  %opcode = call i64 @word(ptr %command, i64 0)
  %length = call i64 @word(ptr %command, i64 1)
  %target = call i64 @word(ptr %command, i64 2)
  %following = add i64 %position, %length
  br label %each
each:
  %k = phi i64 [0, %fetch], [%after, %decode]
  %twice = shl i64 %k, 1
  %place = add i64 %twice, 3
  %more = icmp slt i64 %place, %length
  br i1 %more, label %decode, label %execute
decode:
  %pair = getelementptr i64, ptr %command, i64 %place
  %register = call i64 @word(ptr %pair, i64 0)
  %constant = call i64 @word(ptr %pair, i64 1)
  %held = call i64 @word(ptr %frame, i64 %register)
  %value = add i64 %held, %constant
  call void @set(ptr %values, i64 %k, i64 %value)
  %after = add i64 %k, 1
  br label %each
execute:
  %a = call i64 @word(ptr %values, i64 0)
  %b = call i64 @word(ptr %values, i64 1)
  %c = call i64 @word(ptr %values, i64 2)
  %address = inttoptr i64 %a to ptr
  switch i64 %opcode, label %end [
    i64 $CALL, label %call
    i64 $STOP, label %stop
    i64 $JUMP_IF_LESS, label %compare
    i64 $MULTIPLY_ADD, label %multiply_add
    i64 $REMAINDER, label %remainder
    i64 $LOAD, label %load
    i64 $LOAD_BYTE, label %load_byte
    i64 $STORE, label %store
    i64 $ATOMIC_ADD, label %atomic_add
    i64 $READ_CLOCK, label %read_clock
  ]
call: ; in C's conventions, a function ignores the arguments that it does not take
  %d = call i64 @word(ptr %values, i64 3)
  %e = call i64 @word(ptr %values, i64 4)
  %f = call i64 @word(ptr %values, i64 5)
  %g = call i64 @word(ptr %values, i64 6)
  %h = call i64 @word(ptr %values, i64 7)
  %i = call i64 @word(ptr %values, i64 8)
  %j = call i64 @word(ptr %values, i64 9)
  %status = call i32 %address(i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %g, i64 %h, i64 %i, i64 %j)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %next, label %failed
failed:
  %wide_status = sext i32 %status to i64
  call void @set(ptr %frame, i64 $STATUS, i64 %wide_status)
  br label %stop
stop:
  call void @set(ptr %frame, i64 $POSITION, i64 %following)
  ret i64 %target
compare:
  %is_less = icmp slt i64 %a, %b
  br i1 %is_less, label %fetch, label %next
multiply_add:
  %product = mul i64 %a, %b
  %sum = add i64 %product, %c
  br label %assign
remainder:
  %rest = urem i64 %a, %b
  br label %assign
load:
  %loaded = load i64, ptr %address, align 1
  br label %assign
load_byte:
  %byte = load i8, ptr %address
  %wide_byte = zext i8 %byte to i64
  br label %assign
read_clock:
  %ticks = call i64 @llvm.readcyclecounter()
  br label %assign
assign:
  %result = phi i64 [%sum, %multiply_add], [%rest, %remainder], [%loaded, %load],
                    [%wide_byte, %load_byte], [%ticks, %read_clock]
  call void @set(ptr %frame, i64 %target, i64 %result)
  br label %next
store:
  store i64 %b, ptr %address
  br label %next
atomic_add:
  atomicrmw add ptr %address, i64 %b monotonic
  br label %next
next:
  br label %fetch
end:
  ret i64 0
}

; Run so many of a kernel's tasks on this thread, and return its fault.
define i32 @run_tasks(ptr %kernel, ptr %numbers, ptr %frame, ptr %scratch,
                      i64 %first, i64 %count, i64 %tasks, i64 %members) alwaysinline {
entry:
  %end = add i64 %first, %count
  br label %each
each:
  %task = phi i64 [%first, %entry], [%next_task, %each]
  call void %kernel(ptr %numbers, ptr %frame, ptr %scratch, i64 %task, i64 %tasks)
  %next_task = add i64 %task, 1
  %goes_on = icmp slt i64 %next_task, %end
  br i1 %goes_on, label %each, label %report
report:
  %fault = call i64 @word(ptr %frame, i64 $STATUS)
  %status = trunc i64 %fault to i32
  ret i32 %status
}
