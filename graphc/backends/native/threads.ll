; The pool of threads. A job is a kernel and a number of tasks, which may run in any order.
;
; Each member starts on its own range of the tasks, so that it meets the same memory in each job,
; and then helps with the others' ranges. The caller is member 0. It waits only for workers that have
; joined, so one that the system does not schedule holds nothing up.

; A member has a cache line: the next task of its range, whether it sleeps, the lock it sleeps on,
; and its scratch memory.
%Member = type { i64, i64, ptr, ptr, [4 x i64] }
%Job = type { ptr, ptr, ptr, i64, i64, i64, i64 } ; kernel, numbers, frame, first, count, tasks, members

@members = dso_local global [$MOST_THREADS x %Member] zeroinitializer, align 64
@job = internal global %Job zeroinitializer, align 64
@open = dso_local global i64 0, align 64 ; the number of the job that may be joined, or 0
@joined = dso_local global i64 0, align 64
@busy = dso_local global i64 0, align 64
@jobs = internal global i64 0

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

define internal void @take_tasks(i64 %me, ptr %scratch) {
entry:
  %job = load %Job, ptr @job
  %kernel = extractvalue %Job %job, 0
  %numbers = extractvalue %Job %job, 1
  %frame = extractvalue %Job %job, 2
  %first = extractvalue %Job %job, 3
  %count = extractvalue %Job %job, 4
  %tasks = extractvalue %Job %job, 5
  %members = extractvalue %Job %job, 6
  %wanted = icmp slt i64 %me, %members
  br i1 %wanted, label %range, label %done
range:
  %owner = phi i64 [%me, %entry], [%neighbour, %exhausted]
  %after = add i64 %owner, 1
  %scaled = mul i64 %after, %count
  %end = udiv i64 %scaled, %members
  %next = getelementptr %Member, ptr @members, i64 %owner, i32 0
  br label %claim
claim:
  %task = atomicrmw add ptr %next, i64 1 monotonic
  %found = icmp slt i64 %task, %end
  br i1 %found, label %work, label %exhausted
work:
  %number = add i64 %first, %task
  call void %kernel(ptr %numbers, ptr %frame, ptr %scratch, i64 %number, i64 %tasks)
  br label %claim
exhausted:
  %neighbour = urem i64 %after, %members
  %around = icmp eq i64 %neighbour, %me
  br i1 %around, label %done, label %range
done:
  ret void
}

define void @worker(ptr %argument) {
entry:
  %me = ptrtoint ptr %argument to i64
  %sleeps = getelementptr %Member, ptr @members, i64 %me, i32 1
  %lock.at = getelementptr %Member, ptr @members, i64 %me, i32 2
  %lock = load ptr, ptr %lock.at
  %scratch.at = getelementptr %Member, ptr @members, i64 %me, i32 3
  %scratch = load ptr, ptr %scratch.at
  br label %idle
idle:
  %seen = phi i64 [0, %entry], [%offer, %leave], [%seen, %sleep], [%seen, %stay_up]
  br label %look
look:
  %turn = phi i64 [0, %idle], [%next_turn, %wait]
  %offer = load atomic i64, ptr @open seq_cst, align 8
  %is_new = icmp sgt i64 %offer, %seen
  br i1 %is_new, label %join, label %wait
wait:
  call void @relax(i64 %turn)
  %next_turn = add i64 %turn, 1
  %patient = icmp slt i64 %turn, $PATIENCE
  br i1 %patient, label %look, label %doze
doze:
  store atomic i64 1, ptr %sleeps seq_cst, align 8
  %late = load atomic i64, ptr @open seq_cst, align 8
  %missed = icmp sgt i64 %late, %seen
  br i1 %missed, label %stay_up, label %sleep
stay_up: ; unless the caller has already seen the flag, and is releasing the lock
  %was = atomicrmw xchg ptr %sleeps, i64 0 seq_cst
  %unseen = icmp eq i64 %was, 1
  br i1 %unseen, label %idle, label %sleep
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %idle
join:
  atomicrmw add ptr @joined, i64 1 seq_cst
  %still = load atomic i64, ptr @open seq_cst, align 8
  %in_time = icmp eq i64 %still, %offer
  br i1 %in_time, label %help, label %leave
help:
  call void @take_tasks(i64 %me, ptr %scratch)
  br label %leave
leave:
  atomicrmw sub ptr @joined, i64 1 seq_cst
  br label %idle
}

define internal void @wake(i64 %members) {
entry:
  br label %each
each:
  %k = phi i64 [1, %entry], [%after, %woken]
  %sleeps = getelementptr %Member, ptr @members, i64 %k, i32 1
  %was = atomicrmw xchg ptr %sleeps, i64 0 seq_cst
  %is_asleep = icmp eq i64 %was, 1
  br i1 %is_asleep, label %release, label %woken
release:
  %lock.at = getelementptr %Member, ptr @members, i64 %k, i32 2
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %woken
woken:
  %after = add i64 %k, 1
  %more = icmp slt i64 %after, %members
  br i1 %more, label %each, label %done
done:
  ret void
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
  br i1 %more, label %deal, label %offer
offer:
  %job.0 = insertvalue %Job poison, ptr %kernel, 0
  %job.1 = insertvalue %Job %job.0, ptr %numbers, 1
  %job.2 = insertvalue %Job %job.1, ptr %frame, 2
  %job.3 = insertvalue %Job %job.2, i64 %first, 3
  %job.4 = insertvalue %Job %job.3, i64 %count, 4
  %job.5 = insertvalue %Job %job.4, i64 %tasks, 5
  %job.6 = insertvalue %Job %job.5, i64 %members, 6
  store %Job %job.6, ptr @job
  %last = load i64, ptr @jobs
  %number = add i64 %last, 1
  store i64 %number, ptr @jobs
  store atomic i64 %number, ptr @open seq_cst, align 8
  call void @wake(i64 %members)
  call void @take_tasks(i64 0, ptr %scratch)
  store atomic i64 0, ptr @open seq_cst, align 8
  br label %await
await:
  %turn = phi i64 [0, %offer], [%next_turn, %wait]
  %helpers = load atomic i64, ptr @joined seq_cst, align 8
  %finished = icmp eq i64 %helpers, 0
  br i1 %finished, label %done, label %wait
wait:
  call void @relax(i64 %turn)
  %next_turn = add i64 %turn, 1
  br label %await
done:
  store atomic i64 0, ptr @busy release, align 8
  %fault = call i64 @word(ptr %frame, i64 $STATUS)
  %status = trunc i64 %fault to i32
  ret i32 %status
}
