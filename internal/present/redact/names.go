package redact

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// The categories of pseudonym. Each is numbered from 1, in order of appearance.
const (
	aHost     = "host"
	aDomain   = "domain"
	aUser     = "user"
	aProgram  = "program"
	anArg     = "argument"
	aPath     = "/path"
	aFile     = "file"
	anAddress = "address"
	anID      = "id"
	aName     = "name"
)

// Removed stands for a whole value.
const Removed = "[removed]"

// longestWord is the longest name of a host or a file.
const longestWord = 255

// number gives a value its place in a category.
func (r *Redactor) number(category, value string) int {
	if r.numbers[category] == nil {
		r.numbers[category] = map[string]int{}
	}
	known := r.numbers[category]
	if known[value] == 0 {
		known[value] = len(known) + 1
	}
	return known[value]
}

func (r *Redactor) pseudonym(category, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprint(category, r.number(category, value))
}

// name gives the pseudonym of a name, and remembers to replace the name in free text too.
func (r *Redactor) name(category, value string) string {
	pseudonym := r.pseudonym(category, value)
	r.learnWord(value, pseudonym)
	return pseudonym
}

func (r *Redactor) learnWord(word, pseudonym string) {
	if _, known := r.words[word]; !known && len(word) > 1 && !r.public[word] {
		r.words[word] = pseudonym
	}
}

func (r *Redactor) host(name string) string {
	pseudonym := r.name(aHost, name)
	if short, domain, qualified := strings.Cut(name, "."); qualified {
		r.name(aDomain, domain)
		r.learnWord(short, pseudonym)
	}
	return pseudonym
}

// kernelThread matches the names that the kernel gives its own threads. A vendor needs those.
var kernelThread = regexp.MustCompile(`^((kworker|ksoftirqd|swapper|migration|cpuhp|irq|rcu[a-z]*)/u?\d|` +
	`(rcu_preempt|rcu_sched|kswapd\d+|kcompactd\d+|khugepaged)$)`)

func (r *Redactor) program(name string) string {
	if r.public[name] || kernelThread.MatchString(name) {
		return name
	}
	return r.name(aProgram, name)
}

// systemCall matches the recorder's words for where a thread sleeps.
var systemCall = regexp.MustCompile(`^([a-z_][a-z0-9_]*|system call \d+|a page fault)$`)

// activity redacts the text of a thread's state. A cgroup goes whole, since its name may hold any character.
func (r *Redactor) activity(doing event.Doing, text string) string {
	switch {
	case doing == event.Displaced:
		return r.program(text)
	case doing == event.Throttled:
		return r.cgroup(text)
	case doing == event.Asleep && systemCall.MatchString(text):
		return text
	}
	return r.text(text)
}

func (r *Redactor) cgroup(name string) string {
	pseudonym := r.pseudonym(aPath, name)
	r.learnWord(name, pseudonym)
	return pseudonym
}

// commandLine keeps only that there were arguments. It learns the distinctive ones, such as a
// peer's name, in case a message repeats them.
func (r *Redactor) commandLine(args []string) string {
	if len(args) == 0 {
		return ""
	}
	program := r.program(path.Base(args[0]))
	r.learnArguments(args)
	if len(args) == 1 {
		return program
	}
	return program + " " + Removed
}

var distinctive = regexp.MustCompile(`^[A-Za-z][\w.@+-]{5,}$`)

func (r *Redactor) learnArguments(args []string) {
	for i, arg := range args {
		flag, value, joined := strings.Cut(arg, "=")
		if !joined {
			flag, value = args[max(i-1, 0)], arg
		}
		r.learnUser(value)
		if flag == "--user" && value != flag {
			r.name(aUser, value)
		} else if i > 0 && distinctive.MatchString(value) && !r.public[value] {
			r.name(anArg, value)
		}
	}
}

var (
	ownWord  = regexp.MustCompile(`^(run|pingpong|connect|contend|--[a-z][a-z-]*|-[a-z])$`)
	quantity = regexp.MustCompile(`^\d+(\.\d+|(,\d+)*)[a-zA-Zµ]{0,3}$`)
	// choices are the flags of "rdmatrace run" whose values come from a fixed list.
	choices = []string{"--order", "--client-order", "--op", "--wait"}
)

// ownCommand keeps what it takes to repeat a built-in experiment, and nothing of any other command.
func (r *Redactor) ownCommand(args []string) []string {
	if len(args) < 2 || args[1] != "run" {
		r.learnArguments(args)
		return []string{"rdmatrace", "record", Removed}
	}
	kept := []string{"rdmatrace"}
	for _, arg := range args[1:] {
		words := []string{arg}
		if strings.HasPrefix(arg, "--") {
			words = strings.SplitN(arg, "=", 2)
		}
		for _, word := range words {
			if !ownWord.MatchString(word) && !quantity.MatchString(word) && !r.public[word] &&
				!slices.Contains(choices, kept[len(kept)-1]) {
				r.learnArguments([]string{kept[len(kept)-1], word})
				word = placeholder(kept[len(kept)-1])
			}
			kept = append(kept, word)
		}
	}
	return kept
}

// placeholder leaves a command fit to be run, where it can.
func placeholder(flag string) string {
	if flag == "-o" || flag == "--output" {
		return "trace.rdt"
	}
	return Removed
}

var (
	homeFolder = regexp.MustCompile(`/(?:home\d*|[Uu]sers?|u|scratch)/([^/\s]+)`)
	// publicLibrary matches the libraries whose names a vendor needs, and that say nothing about a site.
	publicLibrary = regexp.MustCompile(`^(ld-linux[\w-]*|lib(c|pthread|ibverbs|rdmacm|mlx[45]|rxe|siw|efa|irdma|` +
		`bnxt_re|hfi1verbs|psm2|fabric|uc[mpts]|uct_ib|uct_ib_mlx5|mpi|open-pal|open-rte|pmix|nccl)|mca_(pml_ucx|pml_ob1|coll_tuned))(-rdmav\d+|-[\d.]+)?\.so[.\d]*$`)
	publicPath = regexp.MustCompile(`^/(dev/(infiniband|hfi1)|sys/(class|kernel|module|devices|bus)/|proc/)`)
)

func (r *Redactor) learnUser(path string) {
	if match := homeFolder.FindStringSubmatch(path); match != nil {
		r.name(aUser, match[1])
	}
}

func (r *Redactor) path(name string) string {
	r.learnUser(name)
	if base := path.Base(name); publicLibrary.MatchString(base) {
		return base
	}
	return r.pseudonym(aPath, name)
}

var (
	sharedObject = regexp.MustCompile(`\.so($|\.)`)
	// kernelsObject is what the kernel calls a mapping that has no file.
	kernelsObject = regexp.MustCompile(`^\[(vdso|vsyscall|uprobes|heap|stack|anon)\]$`)
)

// object redacts the file of a stack's frame. Analysis tells a program from its libraries by the ending,
// and takes files of one name for the same on every host.
func (r *Redactor) object(name string) string {
	r.learnUser(name)
	switch base := path.Base(name); {
	case name == "" || kernelsObject.MatchString(name):
		return name
	case publicLibrary.MatchString(base):
		return base
	case strings.HasPrefix(base, "["):
		return "[" + r.pseudonym(aFile, base) + "]"
	case sharedObject.MatchString(base):
		return r.pseudonym(aFile, base) + ".so"
	default:
		return r.pseudonym(aFile, base)
	}
}

// replaceWords replaces each learnt name that stands between separators, the longest first.
func (r *Redactor) replaceWords(text string) string {
	var out strings.Builder
	for at := 0; at < len(text); {
		if word := r.wordAt(text, at); word != "" {
			out.WriteString(r.words[word])
			at += len(word)
		} else {
			out.WriteByte(text[at])
			at++
		}
	}
	return out.String()
}

func (r *Redactor) wordAt(text string, start int) string {
	if start > 0 && isAlphanumeric(text[start-1]) {
		return ""
	}
	for end := min(len(text), start+longestWord); end > start; end-- {
		if (end == len(text) || !isAlphanumeric(text[end])) && r.words[text[start:end]] != "" {
			return text[start:end]
		}
	}
	return ""
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func isAlphanumeric(c byte) bool { return isDigit(c) || c|0x20 >= 'a' && c|0x20 <= 'z' }
