// Burns CPU in C, in a callback from C that moves the goroutine's stack, and in C again,
// for as many milliseconds as its argument says.
//
// build: export CGO_ENABLED=1 CC="${CROSS}gcc" CGO_CFLAGS="-O2 -fomit-frame-pointer -I$(dirname $SRC)"
// build: go build -o with_c $SRC
// build: go build -buildmode=pie -o pie $SRC
package main

/*
#include "burn.h"

extern void callback(void);

// Weak, since cgo compiles this text twice.
__attribute__((weak)) long millis;

FRAME static void before_callback(void) { BURN(millis); }
FRAME static void after_callback(void) { BURN(millis); }
FRAME static void within_callback(void) { BURN(millis); }

FRAME static void library(void) {
  before_callback();
  callback();
  after_callback();
  KEEP;
}
*/
import "C"

import (
	"os"
	"strconv"
)

// Growing makes the runtime move the stack, and other goroutines then write over the old one.
//
//go:noinline
func grow(depth int) int {
	if depth == 0 {
		return 0
	}
	return grow(depth-1) + 1
}

//export callback
func callback() {
	grow(20000)
	done := make(chan int)
	for n := 0; n < 100; n++ {
		go func() { done <- grow(2000) }()
	}
	for n := 0; n < 100; n++ {
		<-done
	}
	C.within_callback()
}

//go:noinline
func callC() { C.library() }

func main() {
	millis, _ := strconv.Atoi(os.Args[1])
	C.millis = C.long(millis / 3)
	callC()
}
