; Asking an x86 processor what it has. It is machine code, as LLVM may have no assembler for x86.

; cpuid(leaf, registers): push rbx; mov eax, edi; xor ecx, ecx; cpuid;
;                         mov [rsi], ebx; mov [rsi + 4], ecx; pop rbx; ret
define internal x86_64_sysvcc void @cpuid(i32 %leaf, ptr %registers) naked noinline optnone $PLAIN
    prologue [14 x i8] c"\53\89\F8\31\C9\0F\A2\89\1E\89\4E\04\5B\C3" { unreachable }

; The registers that the system saves: xor ecx, ecx; xgetbv; ret
define internal x86_64_sysvcc i32 @xgetbv() naked noinline optnone $PLAIN
    prologue [6 x i8] c"\31\C9\0F\01\D0\C3" { unreachable }

define internal i1 @has_bits(i32 %leaf, i64 %wanted) $PLAIN {
  %registers = alloca i64
  call x86_64_sysvcc void @cpuid(i32 %leaf, ptr %registers)
  %bits = load volatile i64, ptr %registers
  %found = and i64 %bits, %wanted
  %has = icmp eq i64 %found, %wanted
  ret i1 %has
}

@is_known_to_suit = internal global i8 0 ; as a virtual machine takes microseconds to answer

define internal i1 @processor_suits() $PLAIN {
entry:
  %known = load atomic i8, ptr @is_known_to_suit monotonic, align 1
  %is_known = icmp ne i8 %known, 0
  br i1 %is_known, label %yes, label %ask
ask:
  %has_avx = call i1 @has_bits(i32 1, i64 $BASIC_BITS)
  br i1 %has_avx, label %ask_more, label %no
ask_more:
  %has_structured = call i1 @has_bits(i32 7, i64 $STRUCTURED_BITS)
  %has_extended = call i1 @has_bits(i32 u0x80000001, i64 $EXTENDED_BITS)
  %saved = call x86_64_sysvcc i32 @xgetbv()
  %found = and i32 %saved, $SAVED_BITS
  %are_saved = icmp eq i32 %found, $SAVED_BITS
  %has_both = and i1 %has_structured, %has_extended
  %has_all = and i1 %has_both, %are_saved
  br i1 %has_all, label %remember, label %no
remember:
  store atomic i8 1, ptr @is_known_to_suit monotonic, align 1
  br label %yes
yes:
  ret i1 true
no:
  ret i1 false
}
