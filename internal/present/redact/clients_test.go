package redact

import (
	"strings"
	"testing"
)

func TestKernelClientsMessages(t *testing.T) {
	for line, kept := range map[string]string{
		`nvme nvme0: new ctrl: NQN "secret", addr 192.0.2.1:4420`:                                  "nvme nvme0: new ctrl: NQN",
		`nvme nvme0: new ctrl: NQN "x", addr 192.0.2.1:4420, hostnqn: secret`:                      "hostnqn:",
		`nvmet: creating nvm controller 1 for subsystem secret for NQN nqn.2014-08.org.secret:h1.`: "creating nvm controller 1",
		`nvmet: adding nsid 1 to subsystem secret`:                                                 "adding nsid 1",
		`nvme nvme0: Connect Invalid Data Parameter, subsysnqn "secret"`:                           "Invalid Data Parameter",
		`nfs: server secret.example.org not responding, still trying`:                              "not responding, still trying",
		`NFS: state manager: check lease failed on NFSv4 server secret with error 13`:              "with error 13",
		`iser: login to iqn.2003-01.org.secret:disk failed`:                                        "failed",
		`LustreError: 11-0: secret-OST0000-osc: operation ost_write to node 7@o2ib failed`:         "LustreError",
		`nvme nvme0: Reconnecting in 10 seconds...`:                                                "nvme nvme0: Reconnecting in 10 seconds...",
	} {
		r := &Redactor{numbers: map[string]map[string]int{}}
		got := r.value("kernel_messages", "[12.500000] "+line).(string)
		if strings.Contains(got, "secret") || strings.Contains(got, "192.0.2.1") || !strings.Contains(got, kept) {
			t.Errorf("%s\nbecame %s", line, got)
		}
	}
}
