; The pool of threads. A job is a kernel and a number of tasks, which may run in any order.
;
; The caller is member 0, and the others form a tree below it. Each member offers the job to its
; children and waits for them, so no line of memory is written by more than a few threads. A member
; starts on its own range of the tasks, so that it meets the same memory in each job, and then helps
; with its neighbours'. An offer that has not been taken is withdrawn, so a worker that the system
; does not schedule holds nothing up.

; A member has a cache line: the next task of its range, its state, the lock it sleeps on, and its
; scratch memory.
%Member = type { i64, i64, ptr, ptr, [4 x i64] }
%Job = type { ptr, ptr, ptr, i64, i64, i64, i64 } ; kernel, numbers, frame, first, count, tasks, members

@members = dso_local global [$MOST_THREADS x %Member] zeroinitializer, align 64
@job = internal global %Job zeroinitializer, align 64
@busy = dso_local global i64 0, align 64

; Take one step of waiting. Now and then, let another thread have the core.
define internal void @relax(i64 %turn) {
  call void @pause()
  %phase = and i64 %turn, 31
  %due = icmp eq i64 %phase, 31
  br i1 %due, label %yield, label %done
yield:
  call i32 @yield()
  br label %done
done:
  ret void
}

define internal i1 @change_state(i64 %member, i64 %from, i64 %to) alwaysinline {
  %state = getelementptr %Member, ptr @members, i64 %member, i32 1
  %attempt = cmpxchg ptr %state, i64 %from, i64 %to acq_rel acquire
  %changed = extractvalue { i64, i1 } %attempt, 1
  ret i1 %changed
}

define internal i1 @is_in_state(i64 %member, i64 %wanted) alwaysinline {
  %state = getelementptr %Member, ptr @members, i64 %member, i32 1
  %found = load atomic i64, ptr %state acquire, align 8
  %is = icmp eq i64 %found, %wanted
  ret i1 %is
}

; Work through the ranges from one's own on, until `patience` of them in a row have had no task left.
define internal void @take_tasks(i64 %me, ptr %scratch, i64 %patience) {
entry:
  %job = load %Job, ptr @job
  %kernel = extractvalue %Job %job, 0
  %numbers = extractvalue %Job %job, 1
  %frame = extractvalue %Job %job, 2
  %first = extractvalue %Job %job, 3
  %count = extractvalue %Job %job, 4
  %tasks = extractvalue %Job %job, 5
  %members = extractvalue %Job %job, 6
  br label %range
range:
  %owner = phi i64 [%me, %entry], [%neighbour, %exhausted]
  %earlier_misses = phi i64 [0, %entry], [%misses, %exhausted]
  %after = add i64 %owner, 1
  %scaled = mul i64 %after, %count
  %end = udiv i64 %scaled, %members
  %next = getelementptr %Member, ptr @members, i64 %owner, i32 0
  %one_more = add i64 %earlier_misses, 1
  %seen = load atomic i64, ptr %next monotonic, align 8
  %has_any = icmp slt i64 %seen, %end
  br i1 %has_any, label %claim, label %exhausted
claim:
  %task = atomicrmw add ptr %next, i64 1 monotonic
  %found = icmp slt i64 %task, %end
  br i1 %found, label %work, label %exhausted
work:
  %number = add i64 %first, %task
  call void %kernel(ptr %numbers, ptr %frame, ptr %scratch, i64 %number, i64 %tasks)
  br label %claim
exhausted:
  %misses = phi i64 [%one_more, %range], [0, %claim]
  %neighbour = urem i64 %after, %members
  %around = icmp eq i64 %neighbour, %me
  %gives_up = icmp sge i64 %misses, %patience
  %stops = or i1 %around, %gives_up
  br i1 %stops, label %done, label %range
done:
  ret void
}

define internal void @offer(i64 %member) alwaysinline {
entry:
  %state = getelementptr %Member, ptr @members, i64 %member, i32 1
  %was = atomicrmw xchg ptr %state, i64 $OFFERED acq_rel
  %is_asleep = icmp eq i64 %was, $ASLEEP
  br i1 %is_asleep, label %wake, label %done
wake:
  %lock.at = getelementptr %Member, ptr @members, i64 %member, i32 2
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %done
done:
  ret void
}

; Return once the ranges of this member, and of all below it, are done or in others' hands.
define internal void @take_part(i64 %me, ptr %scratch) {
entry:
  %members.at = getelementptr %Job, ptr @job, i64 0, i32 6
  %members = load i64, ptr %members.at
  %before = mul i64 %me, $FAN_OUT
  %eldest = add i64 %before, 1
  %room = add i64 %eldest, $FAN_OUT
  %is_full = icmp slt i64 %room, %members
  %end = select i1 %is_full, i64 %room, i64 %members
  br label %offers
offers:
  %k = phi i64 [%eldest, %entry], [%after, %offer]
  %more = icmp slt i64 %k, %end
  br i1 %more, label %offer, label %work
offer:
  call void @offer(i64 %k)
  %after = add i64 %k, 1
  br label %offers
work:
  call void @take_tasks(i64 %me, ptr %scratch, i64 $FAN_OUT)
  br label %children
children:
  %child = phi i64 [%eldest, %work], [%sibling, %stand_in], [%sibling, %await]
  %sibling = add i64 %child, 1
  %are_left = icmp slt i64 %child, %end
  br i1 %are_left, label %withdraw, label %done
withdraw:
  %withdrawn = call i1 @change_state(i64 %child, i64 $OFFERED, i64 $IDLE)
  br i1 %withdrawn, label %stand_in, label %await
stand_in:
  call void @take_tasks(i64 %me, ptr %scratch, i64 %members)
  br label %children
await:
  %turn = phi i64 [0, %withdraw], [%next_turn, %wait]
  %is_working = call i1 @is_in_state(i64 %child, i64 $WORKING)
  br i1 %is_working, label %wait, label %children
wait:
  call void @relax(i64 %turn)
  %next_turn = add i64 %turn, 1
  br label %await
done:
  ret void
}

define void @worker(ptr %argument) {
entry:
  %me = ptrtoint ptr %argument to i64
  %state = getelementptr %Member, ptr @members, i64 %me, i32 1
  %lock.at = getelementptr %Member, ptr @members, i64 %me, i32 2
  %lock = load ptr, ptr %lock.at
  %scratch.at = getelementptr %Member, ptr @members, i64 %me, i32 3
  %scratch = load ptr, ptr %scratch.at
  br label %idle
idle:
  br label %look
look:
  %turn = phi i64 [0, %idle], [%next_turn, %wait]
  %is_offered = call i1 @is_in_state(i64 %me, i64 $OFFERED)
  br i1 %is_offered, label %accept, label %wait
wait:
  call void @relax(i64 %turn)
  %next_turn = add i64 %turn, 1
  %patient = icmp slt i64 %turn, $PATIENCE
  br i1 %patient, label %look, label %doze
doze:
  %may_sleep = call i1 @change_state(i64 %me, i64 $IDLE, i64 $ASLEEP)
  br i1 %may_sleep, label %sleep, label %idle
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %idle
accept:
  %in_time = call i1 @change_state(i64 %me, i64 $OFFERED, i64 $WORKING)
  br i1 %in_time, label %work, label %idle
work:
  call void @take_part(i64 %me, ptr %scratch)
  store atomic i64 $IDLE, ptr %state release, align 8
  br label %idle
}

; Run so many of a kernel's tasks, and return its fault. While another thread has the pool, the
; caller runs them alone.
define i32 @share_out(ptr %kernel, ptr %numbers, ptr %frame, ptr %scratch,
                      i64 %first, i64 %count, i64 %tasks, i64 %members) {
entry:
  %is_shared = icmp sgt i64 %members, 1
  br i1 %is_shared, label %reserve, label %alone
reserve:
  %attempt = cmpxchg ptr @busy, i64 0, i64 1 acquire monotonic
  %reserved = extractvalue { i64, i1 } %attempt, 1
  br i1 %reserved, label %deal, label %alone
alone:
  %own_status = call i32 @run_tasks(ptr %kernel, ptr %numbers, ptr %frame, ptr %scratch,
                                    i64 %first, i64 %count, i64 %tasks, i64 1)
  ret i32 %own_status
deal:
  %k = phi i64 [0, %reserve], [%after, %deal]
  %scaled = mul i64 %k, %count
  %start = udiv i64 %scaled, %members
  %next = getelementptr %Member, ptr @members, i64 %k, i32 0
  store atomic i64 %start, ptr %next monotonic, align 8
  %after = add i64 %k, 1
  %more = icmp slt i64 %after, %members
  br i1 %more, label %deal, label %start_job
start_job:
  %job.0 = insertvalue %Job poison, ptr %kernel, 0
  %job.1 = insertvalue %Job %job.0, ptr %numbers, 1
  %job.2 = insertvalue %Job %job.1, ptr %frame, 2
  %job.3 = insertvalue %Job %job.2, i64 %first, 3
  %job.4 = insertvalue %Job %job.3, i64 %count, 4
  %job.5 = insertvalue %Job %job.4, i64 %tasks, 5
  %job.6 = insertvalue %Job %job.5, i64 %members, 6
  store %Job %job.6, ptr @job
  call void @take_part(i64 0, ptr %scratch)
  store atomic i64 0, ptr @busy release, align 8
  %fault = call i64 @word(ptr %frame, i64 $STATUS)
  %status = trunc i64 %fault to i32
  ret i32 %status
}
