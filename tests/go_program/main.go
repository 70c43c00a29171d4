// Does what its argument names. test_native_scan.py runs it under the native mask.
package main

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"math/big"
	"os"
	"runtime"
	"strings"

	"example.com/program/assembly"
)

func compute() {
	block, _ := aes.NewCipher(make([]byte, 16))
	sealer, _ := cipher.NewGCM(block)
	power := new(big.Int).Exp(big.NewInt(3), big.NewInt(20000), nil)
	digest := sha512.Sum512(sealer.Seal(nil, make([]byte, 12), power.Bytes(), nil))
	fmt.Printf("%x\n", sha256.Sum256(digest[:]))
}

//go:noinline
func recovers(pointer *int) (count int) {
	defer func() {
		if _, isFault := recover().(runtime.Error); isFault {
			count = 1
		}
	}()
	return *pointer
}

func faults() {
	counts, total := make(chan int), 0
	for i := 0; i < 8; i++ {
		go func() {
			count := 0
			for round := 0; round < 50; round++ {
				count += recovers(nil)
			}
			runtime.GC()
			counts <- count
		}()
	}
	for i := 0; i < 8; i++ {
		total += <-counts
	}
	fmt.Println(total)
}

// Prints the access that the kernel really gives to the program's code. A guarded page splits the mapping.
func pages() {
	maps, _ := os.ReadFile("/proc/self/maps")
	self, _ := os.Executable()
	for _, line := range strings.Split(string(maps), "\n") {
		if strings.HasSuffix(line, self) {
			fmt.Println(strings.Fields(line)[1])
		}
	}
}

func main() {
	cases := map[string]func(){"compute": compute, "faults": faults, "pages": pages}
	for name, run := range assembly.Cases {
		cases[name] = run
	}
	cases[os.Args[1]]()
}
