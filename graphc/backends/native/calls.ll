; Two functions that Python calls as built-ins. Each takes an array of words first.

; The start of NumPy's array: the object's head, its type, data, rank, shape, strides, base and dtype.
%Array = type { [$HEAD_WORDS x i64], ptr, ptr, i32, ptr, ptr, ptr, ptr }

define internal ptr @data_of(ptr %array) alwaysinline {
  %at = getelementptr %Array, ptr %array, i64 0, i32 2
  %data = load ptr, ptr %at
  ret ptr %data
}

define internal i64 @word(ptr %words, i64 %position) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %position
  %word = load i64, ptr %at
  ret i64 %word
}

; Return where the next argument's pattern starts, or null if this one does not fit its own.
; A pattern is a type, a dtype and a rank, and then a size and a stride for each axis, or ANY.
define internal ptr @fitted(ptr %object, ptr %pattern) alwaysinline {
entry:
  %type.at = getelementptr %Array, ptr %object, i64 0, i32 1
  %type = load i64, ptr %type.at
  %wanted_type = call i64 @word(ptr %pattern, i64 0)
  %is_array = icmp eq i64 %type, %wanted_type
  br i1 %is_array, label %array, label %unfit
array:
  %fields = load %Array, ptr %object
  %short_rank = extractvalue %Array %fields, 3
  %shape = extractvalue %Array %fields, 4
  %strides = extractvalue %Array %fields, 5
  %dtype.address = extractvalue %Array %fields, 7
  %dtype = ptrtoint ptr %dtype.address to i64
  %rank = sext i32 %short_rank to i64
  %wanted_dtype = call i64 @word(ptr %pattern, i64 1)
  %wanted_rank = call i64 @word(ptr %pattern, i64 2)
  %same_dtype = icmp eq i64 %dtype, %wanted_dtype
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %same_kind = and i1 %same_dtype, %same_rank
  %axes = getelementptr i64, ptr %pattern, i64 3
  br i1 %same_kind, label %each, label %unfit
each:
  %axis = phi i64 [0, %array], [%next_axis, %compare]
  %pair = getelementptr [2 x i64], ptr %axes, i64 %axis
  %more = icmp slt i64 %axis, %rank
  br i1 %more, label %compare, label %fit
compare:
  %size = call i64 @word(ptr %shape, i64 %axis)
  %stride = call i64 @word(ptr %strides, i64 %axis)
  %wanted_size = call i64 @word(ptr %pair, i64 0)
  %wanted_stride = call i64 @word(ptr %pair, i64 1)
  %size_fits = call i1 @fits(i64 %size, i64 %wanted_size)
  %stride_fits = call i1 @fits(i64 %stride, i64 %wanted_stride)
  %both = and i1 %size_fits, %stride_fits
  %next_axis = add i64 %axis, 1
  br i1 %both, label %each, label %unfit
fit:
  ret ptr %pair
unfit:
  ret ptr null
}

define internal i1 @fits(i64 %given, i64 %wanted) alwaysinline {
  %same = icmp eq i64 %given, %wanted
  %any = icmp eq i64 %wanted, $ANY
  %fits = or i1 %same, %any
  ret i1 %fits
}

; Return 1 if some argument does not fit its pattern, and else 0.
define ptr @differs(ptr %self, ptr %arguments, i64 %count) {
entry:
  %words = load ptr, ptr %arguments
  %patterns = call ptr @data_of(ptr %words)
  br label %each
each:
  %k = phi i64 [1, %entry], [%after, %check]
  %pattern = phi ptr [%patterns, %entry], [%rest, %check]
  %more = icmp slt i64 %k, %count
  br i1 %more, label %check, label %done
check:
  %at = getelementptr ptr, ptr %arguments, i64 %k
  %object = load ptr, ptr %at
  %rest = call ptr @fitted(ptr %object, ptr %pattern)
  %after = add i64 %k, 1
  %unfit = icmp eq ptr %rest, null
  br i1 %unfit, label %done, label %each
done:
  %outcome = phi i64 [0, %each], [1, %check]
  %result = call ptr @PyLong_FromLongLong(i64 %outcome)
  ret ptr %result
}

; Run a script on the other arguments, from slot 1. Return 0, or the number from 1 of the entry
; that faulted, with its fault in the upper half.
;
; A script holds a flag that says whether to release the GIL, and then entries up to a word of 0.
; Each holds a kernel, its own length in words, its tasks, the threads for them, a word of ticks,
; and its numbers. Unless that word is 0, it gets the ticks that the entry took, and at least 1.
define ptr @run(ptr %self, ptr %arguments, i64 %count) {
entry:
  %storages = alloca ptr, i64 %count
  br label %gather
gather:
  %k = phi i64 [0, %entry], [%after, %gather]
  %array.at = getelementptr ptr, ptr %arguments, i64 %k
  %array = load ptr, ptr %array.at
  %data = call ptr @data_of(ptr %array)
  %slot = getelementptr ptr, ptr %storages, i64 %k
  store ptr %data, ptr %slot
  %after = add i64 %k, 1
  %more = icmp slt i64 %after, %count
  br i1 %more, label %gather, label %gathered
gathered:
  %script = load ptr, ptr %storages
  %first = getelementptr i64, ptr %script, i64 1
  %flag = load i64, ptr %script
  %is_long = icmp ne i64 %flag, 0
  br i1 %is_long, label %released, label %held
released:
  %state = call ptr @PyEval_SaveThread()
  %long_outcome = call i64 @follow(ptr %first, ptr %storages)
  call void @PyEval_RestoreThread(ptr %state)
  br label %done
held:
  %short_outcome = call i64 @follow(ptr %first, ptr %storages)
  br label %done
done:
  %outcome = phi i64 [%long_outcome, %released], [%short_outcome, %held]
  %result = call ptr @PyLong_FromLongLong(i64 %outcome)
  ret ptr %result
}

declare i64 @llvm.readcyclecounter()

define internal i64 @follow(ptr %first, ptr %storages) {
entry:
  br label %each
each:
  %at = phi ptr [%first, %entry], [%next, %launched]
  %done = phi i64 [0, %entry], [%number, %launched]
  %kernel = load ptr, ptr %at
  %is_end = icmp eq ptr %kernel, null
  br i1 %is_end, label %end, label %launch
launch:
  %length = call i64 @word(ptr %at, i64 1)
  %tasks = call i64 @word(ptr %at, i64 2)
  %threads = call i64 @word(ptr %at, i64 3)
  %ticks.at = getelementptr i64, ptr %at, i64 4
  %numbers = getelementptr i64, ptr %at, i64 5
  %wish = load i64, ptr %ticks.at
  %is_timed = icmp ne i64 %wish, 0
  br i1 %is_timed, label %timed, label %untimed
timed:
  %started = call i64 @llvm.readcyclecounter()
  call void @share_out(ptr %kernel, ptr %numbers, ptr %storages, i64 %tasks, i64 %threads)
  %ended = call i64 @llvm.readcyclecounter()
  %elapsed = sub i64 %ended, %started
  %ticks = or i64 %elapsed, 1
  store i64 %ticks, ptr %ticks.at
  br label %launched
untimed:
  call void @share_out(ptr %kernel, ptr %numbers, ptr %storages, i64 %tasks, i64 %threads)
  br label %launched
launched:
  %next = getelementptr i64, ptr %at, i64 %length
  %number = add i64 %done, 1
  %fault.at = getelementptr i64, ptr %numbers, i64 $FAULT
  %fault = load i64, ptr %fault.at
  %is_clear = icmp eq i64 %fault, 0
  br i1 %is_clear, label %each, label %faulted
faulted:
  store i64 0, ptr %fault.at
  %upper = shl i64 %fault, 32
  %outcome = or i64 %upper, %number
  ret i64 %outcome
end:
  ret i64 0
}
