//go:build hostile

#include "textflag.h"

#define AVX LONG $0xc0eff9c5 // vpxor xmm0, xmm0, xmm0
#define TABLE AVX; WORD $0xa20f // The same, and cpuid.

// Each piece gets pages of its own, so that none is guarded for another's sake.
#define TIMES_8(x) x; x; x; x; x; x; x; x
#define A_PAGE TIMES_8(TIMES_8(TIMES_8(QUAD $0x9090909090909090)))

TEXT ·plain(SB), NOSPLIT, $0
	A_PAGE
	AVX
	A_PAGE
	RET

TEXT ·computed(SB), NOSPLIT, $0
	LEAQ ·behindReturn(SB), AX
	ADDQ $1, AX
	JMP  AX

TEXT ·behindReturn(SB), NOSPLIT, $0
	RET
	AVX
	A_PAGE
	RET

// It jumps into the operand of a MOV.
TEXT ·overlapping(SB), NOSPLIT, $0
	WORD $0x01eb
	BYTE $0xb8
	AVX
	A_PAGE
	RET

TEXT ·table(SB), NOSPLIT, $0
	TABLE
	A_PAGE
	RET

TEXT ·wholeTable(SB), NOSPLIT, $0-8
	LEAQ ·table(SB), AX
	MOVQ AX, ret+0(FP)
	RET

TEXT ·innerTable(SB), NOSPLIT, $0-8
	LEAQ ·innerTable(SB), AX
	ADDQ $18, AX
	MOVQ AX, ret+0(FP)
	RET
	BYTE $0x90
	TABLE
	A_PAGE
	RET
