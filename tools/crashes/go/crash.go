// This program fails in the way that its argument names.
package main

import "os"

func avx512()
func trap()

func deep(n int) int { return deep(n+1) + 1 }

func main() {
	switch os.Args[1] {
	case "avx512":
		avx512()
	case "trap":
		trap()
	case "stack":
		deep(0)
	case "null":
		var nowhere *int
		*nowhere = 1
	default:
		panic("the queue is closed")
	}
}
