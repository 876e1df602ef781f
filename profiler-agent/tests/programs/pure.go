// Spends as many milliseconds as its second argument says in the part of the runtime that its
// first one names.
//
// build: export CGO_ENABLED=0
// build: go build -o pure $SRC
// build: go build -ldflags='-s -w' -o stripped $SRC
// build: go build -ldflags='-s -w' -buildmode=pie -o pie $SRC
package main

import (
	"crypto/sha256"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"
)

var (
	sum  uint64
	kept *strings.Builder
)

func mix(value uint64) uint64 {
	return (value*6364136223846793005 + 1442695040888963407) ^ value>>7
}

//go:noinline
func compute() {
	value := sum
	for n := 0; n < 3000000; n++ {
		value = mix(value)
	}
	sum = value
}

// Large objects are allocated on the system stack. Unlike make, Grow does not clear them.
//
//go:noinline
func allocate() {
	for n := 0; n < 100; n++ {
		kept = new(strings.Builder)
		kept.Grow(40 << 10)
	}
}

//go:noinline
func readClock() {
	for n := 0; n < 3000; n++ {
		sum += uint64(time.Now().Nanosecond())
	}
}

//go:noinline
func hash() {
	sum += uint64(sha256.Sum256(make([]byte, 60<<10))[0])
}

// The handler runs on a stack of its own.
//
//go:noinline
func takeSignals() {
	for n := 0; n < 100; n++ {
		syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGURG)
	}
}

//go:noinline
func load(pointer *uint64) uint64 { return *pointer }

// The handler fakes a call from a function that has no frame.
//
//go:noinline
func fault() {
	defer func() {
		recover()
		compute()
	}()
	sum += load(nil)
}

//go:noinline
func grow(depth int) uint64 {
	if depth == 0 {
		return sum
	}
	return grow(depth-1) + 1
}

//go:noinline
func switchGoroutines() {
	done := make(chan uint64)
	for n := 0; n < 100; n++ {
		go func() { done <- grow(500) }()
		sum += <-done
		runtime.Gosched()
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func repeat(work func()) {
	millis, _ := time.ParseDuration(os.Args[2] + "ms")
	for end := cpuTime() + millis; cpuTime() < end; {
		work()
	}
}

func main() {
	println("built with", runtime.Version())
	repeat(map[string]func(){
		"compute":  compute,
		"allocate": allocate,
		"clock":    readClock,
		"hash":     hash,
		"signals":  takeSignals,
		"fault":    fault,
		"switch":   switchGoroutines,
	}[os.Args[1]])
}
