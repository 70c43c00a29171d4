TEXT ·avx512(SB), 4, $0
	VPADDB Z1, Z2, Z3
	RET

TEXT ·trap(SB), 4, $0
	UD2
	RET
