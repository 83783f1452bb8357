package session

import (
	"strings"
	"testing"
)

func TestAPanicInTheLiveDiagnosisIsOnlyAWarning(t *testing.T) {
	var messages strings.Builder
	withoutAWatcher := &newsTeller{}
	withoutAWatcher.run(&messages, nil)
	if !strings.Contains(messages.String(), "warning: the live diagnosis has failed") {
		t.Errorf("the messages are %q", messages.String())
	}
}
