package redact

import (
	"regexp"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file is for what kernel clients put in a trace and in the kernel's log.

var publicModule = regexp.MustCompile(`^(nvmet?_rdma|rpcrdma|ib_(isert?|srpt?|ipoib)|rds_rdma|smc|cifs|ksmbd|9pnet_rdma|ko2iblnd|beegfs)$`)

// module keeps the names that a vendor needs. A site's own module is redacted as a program is.
func (r *Redactor) module(name string) string {
	if publicModule.MatchString(name) {
		return name
	}
	return r.program(name)
}

// served keeps a controller's name, which the kernel chose.
func (r *Redactor) served(service event.Service, text string) string {
	if service == event.NVMeController {
		return text
	}
	mounts := strings.Split(text, "\n")
	for i, mount := range mounts {
		mounts[i] = r.pseudonym(aPath, mount)
	}
	return strings.Join(mounts, "\n")
}

var (
	// clientName has the words before a subsystem's, a host's or a server's name, and then the name.
	clientName = regexp.MustCompile(`((?i:\b(?:[a-z]*nqn|subsystem|subsys|server|host|client):? )+"?)([^\s",]*[^\s",.:])|()(\b[in]qn\.[^\s",]*[^\s",.])`)
	// freeForm matches the clients whose messages name filesystems and nodes in too many ways to find them all.
	freeForm = regexp.MustCompile(`^\[[\d.]+\] (Lustre|LNet|beegfs)\w*`)
)

// clientMessage replaces the names in a line of the kernel's log that nothing else in a trace has introduced.
func (r *Redactor) clientMessage(line string) string {
	if start := freeForm.FindString(line); start != "" {
		return start + ": " + Removed
	}
	return clientName.ReplaceAllStringFunc(line, func(match string) string {
		parts := clientName.FindStringSubmatch(match)
		return parts[1] + r.pseudonym(aName, parts[2]+parts[4])
	})
}
