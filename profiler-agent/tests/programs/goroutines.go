// Grows, moves and abandons the stacks of goroutines, and says how often each function ran.
// build: cp $SRC main.go && CGO_ENABLED=0 go build -ldflags=-s -o goroutines main.go

package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
)

var descents, refusals int64

func tiny(n int) int { return n * n }

//go:noinline
func descend(depth int) int {
	var room [64]int
	atomic.AddInt64(&descents, 1)
	room[depth%64] = tiny(depth)
	if depth == 1 {
		runtime.GC()
		return 0
	}
	return descend(depth-1) + room[depth/64%64]
}

//go:noinline
func refuse(does bool) {
	atomic.AddInt64(&refusals, 1)
	if does {
		panic("no")
	}
}

func attempt(n int) {
	defer func() { _ = recover() }()
	refuse(n%2 == 0)
}

func main() {
	var group sync.WaitGroup
	for n := 0; n < 8; n++ {
		group.Add(1)
		go func() {
			defer group.Done()
			descend(500)
			for n := 0; n < 10; n++ {
				attempt(n)
			}
		}()
	}
	group.Wait()
	fmt.Fprintf(os.Stderr, "counted main.descend %d\ncounted main.refuse %d\n", descents, refusals)
}
