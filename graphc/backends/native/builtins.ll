; The functions that Python calls directly, which check a call's arguments and start its replay.

; The start of NumPy's array: the object's head, its type, data, rank, shape, strides, base and dtype.
%Array = type { [$HEAD_WORDS x i64], ptr, ptr, i32, ptr, ptr, ptr, ptr }

define internal ptr @data_of(ptr %array) alwaysinline {
  %at = getelementptr %Array, ptr %array, i64 0, i32 2
  %data = load ptr, ptr %at
  ret ptr %data
}

define internal i64 @type_of(ptr %object) alwaysinline {
  %at = getelementptr %Array, ptr %object, i64 0, i32 1
  %type = load i64, ptr %at
  ret i64 %type
}

; Return where the next argument's pattern starts, or null if this one does not fit its own.
; A pattern is a type, a dtype and a rank, and then a size and a stride for each axis, or ANY.
define internal ptr @fitted(ptr %object, ptr %pattern) alwaysinline {
entry:
  %type = call i64 @type_of(ptr %object)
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

define internal ptr @data_at(ptr %arguments, i64 %position) alwaysinline {
  %at = getelementptr ptr, ptr %arguments, i64 %position
  %array = load ptr, ptr %at
  %data = call ptr @data_of(ptr %array)
  ret ptr %data
}

; The built-in resume(words, frame).
define ptr @resume(ptr %self, ptr %arguments, i64 %count) {
entry:
  %words = call ptr @data_at(ptr %arguments, i64 0)
  %frame = call ptr @data_at(ptr %arguments, i64 1)
  %flag = call i64 @word(ptr %words, i64 $RELEASES_GIL)
  %is_long = icmp ne i64 %flag, 0
  br i1 %is_long, label %released, label %held
released:
  %state = call ptr @PyEval_SaveThread()
  %long_outcome = call i64 @replay(ptr %words, ptr %frame)
  call void @PyEval_RestoreThread(ptr %state)
  br label %done
held:
  %short_outcome = call i64 @replay(ptr %words, ptr %frame)
  br label %done
done:
  %outcome = phi i64 [%long_outcome, %released], [%short_outcome, %held]
  %result = call ptr @PyLong_FromLongLong(i64 %outcome)
  ret ptr %result
}

; The built-in run(words, frame, *arguments). Each argument is an array or an integer.
define ptr @run(ptr %self, ptr %arguments, i64 %count) {
entry:
  %words = call ptr @data_at(ptr %arguments, i64 0)
  %frame = call ptr @data_at(ptr %arguments, i64 1)
  %words.address = ptrtoint ptr %words to i64
  %frame.address = ptrtoint ptr %frame to i64
  %first = call i64 @word(ptr %words, i64 $FIRST_COMMAND)
  call void @set(ptr %frame, i64 $ZERO, i64 0)
  call void @set(ptr %frame, i64 $WORDS, i64 %words.address)
  call void @set(ptr %frame, i64 $FRAME, i64 %frame.address)
  call void @set(ptr %frame, i64 $POSITION, i64 %first)
  %table = call i64 @word(ptr %words, i64 $ARGUMENT_REGISTERS)
  %registers = getelementptr i64, ptr %words, i64 %table
  %model = load ptr, ptr %arguments
  %array_type = call i64 @type_of(ptr %model)
  br label %each
each:
  %k = phi i64 [2, %entry], [%after, %assign]
  %more = icmp slt i64 %k, %count
  br i1 %more, label %take, label %start
take:
  %at = getelementptr ptr, ptr %arguments, i64 %k
  %object = load ptr, ptr %at
  %type = call i64 @type_of(ptr %object)
  %is_array = icmp eq i64 %type, %array_type
  br i1 %is_array, label %array, label %integer
array:
  %data = call ptr @data_of(ptr %object)
  %address = ptrtoint ptr %data to i64
  br label %assign
integer:
  %number = call i64 @PyLong_AsLongLong(ptr %object)
  br label %assign
assign:
  %value = phi i64 [%address, %array], [%number, %integer]
  %place = sub i64 %k, 2
  %register = call i64 @word(ptr %registers, i64 %place)
  call void @set(ptr %frame, i64 %register, i64 %value)
  %after = add i64 %k, 1
  br label %each
start:
  %result = call ptr @resume(ptr %self, ptr %arguments, i64 2)
  ret ptr %result
}
