; Routines behind the signatures that other libraries ask for. Their user data is a closure.

; The routine, its state, a place for each pointer, the length of the callback's first array,
; and slots, of so many bytes each.
%Closure = type { ptr, ptr, ptr, i64, ptr, i64 }
; A workspace, whether a thread has it, and room for the pointers.
%Slot = type { [2 x %Block], i64, [0 x ptr] }

; Take a free slot. The search starts by the stack's address, so a thread tends to keep its own.
define internal ptr @claim(ptr %slots, i64 %slot_bytes, ptr %on_stack) alwaysinline {
entry:
  %address = ptrtoint ptr %on_stack to i64
  %stack = lshr i64 %address, 20
  br label %each
each:
  %k = phi i64 [%stack, %entry], [%after, %each]
  %number = urem i64 %k, $SLOTS
  %start = mul i64 %number, %slot_bytes
  %slot = getelementptr i8, ptr %slots, i64 %start
  %flag = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %was = atomicrmw xchg ptr %flag, i64 1 acquire
  %after = add i64 %k, 1
  %is_taken = icmp ne i64 %was, 0
  br i1 %is_taken, label %each, label %done
done:
  ret ptr %slot
}

; Call the routine on parts of up to three arrays, of which the first has `length` elements.
define internal i32 @call_closure(ptr %closure.at, i64 %length, ptr %x, ptr %y, ptr %z) {
entry:
  %bases = alloca [4 x ptr]
  %closure = load %Closure, ptr %closure.at
  %wanted = extractvalue %Closure %closure, 3
  %fits = icmp eq i64 %length, %wanted
  br i1 %fits, label %start, label %refuse
refuse:
  ret i32 $BAD_SIZE
start:
  %bases.1 = insertvalue [4 x ptr] zeroinitializer, ptr %x, 1
  %bases.2 = insertvalue [4 x ptr] %bases.1, ptr %y, 2
  %bases.3 = insertvalue [4 x ptr] %bases.2, ptr %z, 3
  store [4 x ptr] %bases.3, ptr %bases
  %routine = extractvalue %Closure %closure, 0
  %state = extractvalue %Closure %closure, 1
  %places = extractvalue %Closure %closure, 2
  %slots = extractvalue %Closure %closure, 4
  %slot_bytes = extractvalue %Closure %closure, 5
  %slot = call ptr @claim(ptr %slots, i64 %slot_bytes, ptr %bases)
  %pointers = getelementptr %Slot, ptr %slot, i64 0, i32 2
  %count = call i64 @word(ptr %routine, i64 2)
  br label %each
each:
  %k = phi i64 [0, %start], [%after, %each]
  %place = getelementptr [2 x i64], ptr %places, i64 %k
  %number = call i64 @word(ptr %place, i64 0)
  %offset = call i64 @word(ptr %place, i64 1)
  %base = call i64 @word(ptr %bases, i64 %number)
  %address = add i64 %base, %offset
  call void @set(ptr %pointers, i64 %k, i64 %address)
  %after = add i64 %k, 1
  %more = icmp slt i64 %after, %count
  br i1 %more, label %each, label %run
run:
  %status = call i32 @call_routine(ptr %routine, ptr %slot, ptr %state, ptr null, ptr %pointers,
                                   ptr null)
  %flag = getelementptr %Slot, ptr %slot, i64 0, i32 1
  store atomic i64 0, ptr %flag release, align 8
  ret i32 %status
}

; For SciPy's integrators: double (int, double *, void *). A failure gives nan.
define double @of_vector(i32 %count, ptr %x, ptr %closure) {
  %result = alloca double
  %length = sext i32 %count to i64
  %status = call i32 @call_closure(ptr %closure, i64 %length, ptr %x, ptr %result, ptr null)
  %value = load double, ptr %result
  %succeeded = icmp eq i32 %status, $OK
  %answer = select i1 %succeeded, double %value, double 0x7FF8000000000000
  ret double %answer
}

; Likewise: double (double, void *).
define double @of_scalar(double %x, ptr %closure) {
  %x.at = alloca double
  store double %x, ptr %x.at
  %answer = call double @of_vector(i32 1, ptr %x.at, ptr %closure)
  ret double %answer
}

; For SciPy's generic filter: int (double *, intptr_t, double *, void *). It returns 1 on success.
define i32 @of_window(ptr %x, i64 %length, ptr %result, ptr %closure) {
  %status = call i32 @call_closure(ptr %closure, i64 %length, ptr %x, ptr %result, ptr null)
  %succeeded = icmp eq i32 %status, $OK
  %answer = zext i1 %succeeded to i32
  ret i32 %answer
}

; A sampler's data is the closures of the next two functions, and then a word for each in which it
; leaves a failure that the sampler cannot recover from. The sampler rejects a step that returns 1.

define internal void @leave_status(ptr %data, i64 %position, i32 %status) alwaysinline {
  %at = getelementptr i64, ptr %data, i64 %position
  %wide_status = sext i32 %status to i64
  atomicrmw max ptr %at, i64 %wide_status monotonic
  ret void
}

; A log-density and its gradient, which must be finite.
define i64 @density(i64 %length, ptr %x, ptr %gradient, ptr %value, ptr %data) {
entry:
  %closure = load ptr, ptr %data
  %status = call i32 @call_closure(ptr %closure, i64 %length, ptr %x, ptr %gradient, ptr %value)
  switch i32 %status, label %reject [
    i32 $OK, label %each
    i32 $BAD_SIZE, label %give_up
    i32 $NO_MEMORY, label %give_up
  ]
each:
  %k = phi i64 [0, %entry], [%after, %finite]
  %at = phi ptr [%value, %entry], [%next, %finite]
  %bits = load i64, ptr %at
  %exponent = and i64 %bits, u0x7FF0000000000000
  %is_finite = icmp ne i64 %exponent, u0x7FF0000000000000
  br i1 %is_finite, label %finite, label %reject
finite:
  %next = getelementptr double, ptr %gradient, i64 %k
  %after = add i64 %k, 1
  %more = icmp slt i64 %k, %length
  br i1 %more, label %each, label %accept
accept:
  ret i64 0
reject:
  ret i64 1
give_up:
  call void @leave_status(ptr %data, i64 2, i32 %status)
  br label %reject
}

; The values that are stored for a draw.
define i64 @expansion(i64 %length, i64 %count, ptr %x, ptr %values, ptr %data) {
  %closure.at = getelementptr ptr, ptr %data, i64 1
  %closure = load ptr, ptr %closure.at
  %status = call i32 @call_closure(ptr %closure, i64 %length, ptr %x, ptr %values, ptr null)
  call void @leave_status(ptr %data, i64 3, i32 %status)
  ret i64 0
}
