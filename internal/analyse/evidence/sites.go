package evidence

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file says where in its program a thread is. A poller's innermost frames differ from one sample to the next.

// OwnFrame gives the index of the innermost frame that lies in the program and not in a library, or -1.
func OwnFrame(stack []event.Frame) int {
	return slices.IndexFunc(stack, func(frame event.Frame) bool {
		name := path.Base(frame.Object)
		return frame.Object != "" && !strings.HasPrefix(name, "[") && !strings.HasSuffix(name, ".so") && !strings.Contains(name, ".so.")
	})
}

// Outward cuts a stack down to the program's frames as far as main, and the library function that it had called.
func Outward(stack []event.Frame) []event.Frame {
	stack = stack[max(OwnFrame(stack)-1, 0):]
	if i := slices.IndexFunc(stack, func(frame event.Frame) bool { return frame.Function == "main" }); i >= 0 {
		return stack[:i+1]
	}
	return stack
}

// SiteOf is the same for the stacks of threads that are at one place in their program. It is empty for no stack.
func SiteOf(stack []event.Frame) string {
	var site strings.Builder
	stack = Outward(stack)
	for i, frame := range stack {
		// The innermost frame moves about within its function.
		if site.WriteString(frame.Function + path.Base(frame.Object)); i > 0 {
			fmt.Fprint(&site, frame.Offset, frame.Line)
		}
		site.WriteByte('\n')
	}
	return site.String()
}
