; Calling a routine (ir/routine.py). tables.py lays its tables out.

; The count and the bounds of the free sizes, the counts of pointers and of the results' axes,
; the state's tag, and the cases, which end with a null.
%Routine = type { i64, ptr, i64, i64, i64, ptr }
; The words and their bytes, the first frame and its bytes, the bytes of scratch memory below it,
; the position of the extents, the handlers' statuses, and the sizing kernel and its numbers.
%Case = type { ptr, i64, ptr, i64, i64, i64, ptr, ptr, ptr }
; A workspace is two of these, for the frame and for the arena.
%Block = type { ptr, i64 }

define i32 @copy_bytes(ptr %destination, ptr %source, i64 %count) {
  call ptr @copy(ptr %destination, ptr %source, i64 %count)
  ret i32 0
}

; Let a block hold so many bytes, and return their start on a cache line, or null.
define internal ptr @reserve(ptr %block, i64 %wanted) {
entry:
  %held = load %Block, ptr %block
  %old = extractvalue %Block %held, 0
  %room = extractvalue %Block %held, 1
  %needed = add i64 %wanted, 64
  %fits = icmp ule i64 %needed, %room
  br i1 %fits, label %found, label %grow
grow:
  call void @deallocate(ptr %old)
  store %Block zeroinitializer, ptr %block
  %new = call ptr @allocate(i64 %needed)
  %refused = icmp eq ptr %new, null
  br i1 %refused, label %failed, label %keep
keep:
  store ptr %new, ptr %block
  call void @set(ptr %block, i64 1, i64 %needed)
  br label %found
found:
  %memory = phi ptr [%old, %entry], [%new, %keep]
  %address = ptrtoint ptr %memory to i64
  %past = add i64 %address, 63
  %line = and i64 %past, -64
  %start = inttoptr i64 %line to ptr
  ret ptr %start
failed:
  ret ptr null
}

define void @release(ptr %workspace) noinline $PLAIN {
  %frame = load ptr, ptr %workspace
  %second = getelementptr %Block, ptr %workspace, i64 1
  %arena = load ptr, ptr %second
  call void @deallocate(ptr %frame)
  call void @deallocate(ptr %arena)
  store [2 x %Block] zeroinitializer, ptr %workspace
  ret void
}

; Run a case, or with `shapes` only give the results' shapes. Return -1 if it does not take the sizes.
define internal i32 @run_case(ptr %routine.at, ptr %case.at, ptr %workspace, ptr %state,
                              ptr %sizes, ptr %pointers, ptr %shapes) {
entry:
  %registers = alloca [4 x ptr]
  %routine = load %Routine, ptr %routine.at
  %case = load %Case, ptr %case.at
  %blank = extractvalue %Case %case, 0
  %word_bytes = extractvalue %Case %case, 1
  %frame_bytes = extractvalue %Case %case, 3
  %scratch_bytes = extractvalue %Case %case, 4
  %sizing = extractvalue %Case %case, 7
  %below_words = add i64 %scratch_bytes, %frame_bytes
  %bytes = add i64 %below_words, %word_bytes
  %scratch = call ptr @reserve(ptr %workspace, i64 %bytes)
  %has_no_frame = icmp eq ptr %scratch, null
  br i1 %has_no_frame, label %no_memory, label %choose
choose:
  %is_fixed = icmp eq ptr %sizing, null
  br i1 %is_fixed, label %sized, label %size
size:
  %own_words = getelementptr i8, ptr %scratch, i64 %below_words
  %given.1 = insertvalue [4 x ptr] zeroinitializer, ptr %sizes, 1
  %given.2 = insertvalue [4 x ptr] %given.1, ptr %blank, 2
  %given.3 = insertvalue [4 x ptr] %given.2, ptr %own_words, 3
  store [4 x ptr] %given.3, ptr %registers
  %numbers = extractvalue %Case %case, 8
  %verdict = call i32 @run_tasks(ptr %sizing, ptr %numbers, ptr %registers, ptr %scratch,
                                 i64 0, i64 1, i64 1, i64 1)
  %holds = icmp eq i32 %verdict, 0
  br i1 %holds, label %sized, label %other_sizes
sized:
  %words = phi ptr [%blank, %choose], [%own_words, %size]
  %position = extractvalue %Case %case, 5
  %extents = getelementptr i64, ptr %words, i64 %position
  %only_asks = icmp ne ptr %shapes, null
  br i1 %only_asks, label %answer, label %make_room
answer:
  %axes = extractvalue %Routine %routine, 3
  %shape_bytes = shl i64 %axes, 3
  %lengths = getelementptr i64, ptr %extents, i64 1
  call ptr @copy(ptr %shapes, ptr %lengths, i64 %shape_bytes)
  ret i32 $OK
make_room:
  %second = getelementptr %Block, ptr %workspace, i64 1
  %arena_bytes = load i64, ptr %extents
  %arena = call ptr @reserve(ptr %second, i64 %arena_bytes)
  %has_no_arena = icmp eq ptr %arena, null
  br i1 %has_no_arena, label %no_memory, label %run
run:
  %frame = getelementptr i8, ptr %scratch, i64 %scratch_bytes
  %first_frame = extractvalue %Case %case, 2
  call ptr @copy(ptr %frame, ptr %first_frame, i64 %frame_bytes)
  %count = extractvalue %Routine %routine, 2
  %pointer_bytes = shl i64 %count, 3
  %first_pointer = getelementptr i64, ptr %frame, i64 $FIRST_POINTER
  call ptr @copy(ptr %first_pointer, ptr %pointers, i64 %pointer_bytes)
  call void @point(ptr %frame, i64 $WORDS, ptr %words)
  call void @point(ptr %frame, i64 $FRAME, ptr %frame)
  call void @point(ptr %frame, i64 $STATE, ptr %state)
  call void @point(ptr %frame, i64 $ARENA, ptr %arena)
  %handler = call i64 @replay(ptr %words, ptr %frame)
  %ended = icmp eq i64 %handler, 0
  br i1 %ended, label %done, label %faulted
faulted:
  %statuses = extractvalue %Case %case, 6
  %row.at = getelementptr ptr, ptr %statuses, i64 %handler
  %row = load ptr, ptr %row.at
  %fault = call i64 @word(ptr %frame, i64 $STATUS)
  %wide_status = call i64 @word(ptr %row, i64 %fault)
  %status = trunc i64 %wide_status to i32
  ret i32 %status
done:
  ret i32 $OK
other_sizes:
  ret i32 -1
no_memory:
  ret i32 $NO_MEMORY
}

define internal void @point(ptr %frame, i64 %register, ptr %address) alwaysinline {
  %at = getelementptr ptr, ptr %frame, i64 %register
  store ptr %address, ptr %at
  ret void
}

define internal i1 @are_in_bounds(i64 %count, ptr %bounds, ptr %sizes) alwaysinline {
entry:
  br label %each
each:
  %k = phi i64 [0, %entry], [%after, %compare]
  %all_are = icmp eq i64 %k, %count
  br i1 %all_are, label %done, label %compare
compare:
  %size = call i64 @word(ptr %sizes, i64 %k)
  %pair = getelementptr [2 x i64], ptr %bounds, i64 %k
  %least = call i64 @word(ptr %pair, i64 0)
  %greatest = call i64 @word(ptr %pair, i64 1)
  %above = icmp sge i64 %size, %least
  %below = icmp sle i64 %size, %greatest
  %between = and i1 %above, %below
  %after = add i64 %k, 1
  br i1 %between, label %each, label %done
done:
  ret i1 %all_are
}

define internal i1 @is_tagged(ptr %state, i64 %tag) alwaysinline {
entry:
  %takes_none = icmp eq i64 %tag, 0
  %is_absent = icmp eq ptr %state, null
  %is_settled = or i1 %takes_none, %is_absent
  br i1 %is_settled, label %settled, label %compare
settled:
  ret i1 %takes_none
compare:
  %found = load i64, ptr %state, align 1
  %is_same = icmp eq i64 %found, %tag
  ret i1 %is_same
}

; Return a status. With a null workspace, the call makes one and frees it.
define i32 @call_routine(ptr %routine.at, ptr %given, ptr %state, ptr %sizes, ptr %pointers,
                         ptr %shapes) noinline {
entry:
  %own = alloca [2 x %Block]
  store [2 x %Block] zeroinitializer, ptr %own
  %has_none = icmp eq ptr %given, null
  %workspace = select i1 %has_none, ptr %own, ptr %given
  %routine = load %Routine, ptr %routine.at
  %count = extractvalue %Routine %routine, 0
  %bounds = extractvalue %Routine %routine, 1
  %in_bounds = call i1 @are_in_bounds(i64 %count, ptr %bounds, ptr %sizes)
  br i1 %in_bounds, label %check_state, label %done
check_state:
  %only_asks = icmp ne ptr %shapes, null
  %own_tag = extractvalue %Routine %routine, 4
  %tag = select i1 %only_asks, i64 0, i64 %own_tag
  %cases = extractvalue %Routine %routine, 5
  %is_tagged = call i1 @is_tagged(ptr %state, i64 %tag)
  br i1 %is_tagged, label %each, label %done
each:
  %at = phi ptr [%cases, %check_state], [%next, %try]
  %case = load ptr, ptr %at
  %are_spent = icmp eq ptr %case, null
  br i1 %are_spent, label %done, label %try
try:
  %outcome = call i32 @run_case(ptr %routine.at, ptr %case, ptr %workspace, ptr %state,
                                ptr %sizes, ptr %pointers, ptr %shapes)
  %next = getelementptr ptr, ptr %at, i64 1
  %declines = icmp slt i32 %outcome, 0
  br i1 %declines, label %each, label %done
done:
  %status = phi i32 [$BAD_SIZE, %entry], [$BAD_STATE, %check_state], [$BAD_SIZE, %each],
                    [%outcome, %try]
  br i1 %has_none, label %free, label %return
free:
  call void @release(ptr %own)
  br label %return
return:
  ret i32 %status
}
