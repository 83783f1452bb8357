// Command linkcost reads the first port's link counters so many times, and prints the CPU's time for each, in nanoseconds.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
)

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	facts, err := host.Facts()
	if err != nil {
		log.Fatal(err)
	}
	link := host.Links(&facts.Devices[0], 0)[0]
	began := time.Now()
	for range count {
		link.Read(false)
	}
	fmt.Println(time.Since(began).Nanoseconds() / int64(count))
}
