package test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

const packagedVersion = "9.8.7"

const unitFile = "lib/systemd/system/rdmatrace-watch.service"

// installedFiles are beneath the prefix, however rdmatrace was installed.
var installedFiles = []string{
	"bin/rdmatrace", "share/man/man1/rdmatrace.1.gz", "share/man/man1/rdmatrace-run-pingpong.1.gz",
	"share/bash-completion/completions/rdmatrace", "/_rdmatrace", "share/fish/vendor_completions.d/rdmatrace.fish",
	"share/doc/rdmatrace/LICENSE", "share/doc/rdmatrace/THIRD-PARTY-LICENSES", "share/doc/rdmatrace/docs/install.md",
	unitFile,
}

// hostShell runs a script on the host, and gives its standard output.
func hostShell(t *testing.T, dir, script string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, output, stderr.String())
	}
	return string(output)
}

func TestInstall(t *testing.T) {
	root := t.TempDir()
	settings := " DESTDIR=" + lab.Quote(root) + " PREFIX=/opt/site"
	hostShell(t, "..", "umask 077; make install"+settings)
	prefix := filepath.Join(root, "opt/site")
	wantContains(t, hostShell(t, prefix, "find . -type f -perm -444"), installedFiles...)
	wantContains(t, hostShell(t, prefix, "bin/rdmatrace --version"), "rdmatrace version ")
	wantContains(t, hostShell(t, prefix, "zcat share/man/man1/rdmatrace-record.1.gz"), `.B \-\-stalls\-only`, ".SH EXAMPLES")
	wantContains(t, hostShell(t, prefix, "cat share/doc/rdmatrace/THIRD-PARTY-LICENSES"),
		"github.com/cilium/ebpf", "github.com/klauspost/compress/zstd/internal/xxhash", "uplot", "The Go Authors")
	verifyUnit(t, prefix, "/opt/site")
	hostShell(t, prefix, "touch bin/rdmatrace-recorder")
	wantContains(t, hostShell(t, "..", "make uninstall 2>&1"+settings), "bin/rdmatrace-recorder is left")
	if left := hostShell(t, prefix, "find . -type f"); left != "./bin/rdmatrace-recorder\n" {
		t.Errorf("make uninstall leaves:\n%s", left)
	}
}

// verifyUnit checks the unit under a prefix, which is to be installed at home. systemd looks for the program, and reports
// a bad setting only in words.
func verifyUnit(t *testing.T, prefix, home string) {
	wantContains(t, hostShell(t, prefix, "cat "+unitFile), "\nExecStart="+home+"/bin/rdmatrace watch ")
	moved := lab.Quote(filepath.Join(t.TempDir(), filepath.Base(unitFile)))
	script := fmt.Sprintf(`sed "s#=%s/#=$PWD/#" %s >%s; systemd-analyze verify --man=no %[3]s 2>&1`, home, unitFile, moved)
	if complaints := hostShell(t, prefix, script); strings.Contains(complaints, "rdmatrace") {
		t.Errorf("systemd-analyze verify says:\n%s", complaints)
	}
}

func TestPackages(t *testing.T) {
	dist := filepath.Join(workDir, "dist")
	hostShell(t, "..", "VERSION="+packagedVersion+" scripts/dist "+lab.Quote(dist))
	userland := hostShell(t, "..", "scripts/debian11 dpkg bash dash coreutils diffutils libc-bin "+
		"ibverbs-providers librdmacm1")
	hostShell(t, "..", `root=$(scripts/debian11 libc6-dev libibverbs-dev librdmacm-dev); libraries=$root/usr/lib/x86_64-linux-gnu
		cc --sysroot="$root" -B"$libraries" -L"$libraries" -Wl,-rpath-link="$libraries:$root/lib/x86_64-linux-gnu" \
			test/programs/rnr.c -libverbs -lrdmacm -lpthread -o `+lab.Quote(filepath.Join(dist, "rnr")))
	t.Run("contents", func(t *testing.T) { testPackageContents(t, dist) })

	// Nothing is left to build, so no guest waits for the compiler.
	t.Parallel()
	debian11 := suite{name: "debian11"}
	debian11.add("deb", []lab.Kernel{lab.Linux510}, func(t *testing.T, guests []*guest) {
		testOnDebian11(t, guests[0], strings.TrimSpace(userland), dist)
	})
	debian11.run(t)
}

func testPackageContents(t *testing.T, dist string) {
	hostShell(t, dist, "sha256sum --quiet -c SHA256SUMS")
	// tar restores a folder's mode where it would restore its owner, which only root could see.
	const asDocumented = `options=$(grep -oP 'sudo tar -xf FILE -C /usr/local \K[^\x60]*' ../docs/install.md); mkdir -m 700 "$root/bin"
		tar -xpf "$dist"/*linux*.tar.gz -C "$root" $options; test -x "$root/bin/rdmatrace"; stat -c %a "$root/bin"`
	if mode := hostShell(t, ".", "dist="+lab.Quote(dist)+" root="+lab.Quote(t.TempDir())+"; "+asDocumented); mode != "700\n" {
		t.Errorf("the documented tar command gives a folder that exists the mode %s", mode)
	}
	for _, list := range []string{"tar -tf *linux*.tar.gz", "dpkg -c *.deb", "rpm -qlp *.rpm"} {
		wantContains(t, hostShell(t, dist, list), installedFiles...)
	}
	unpacked := t.TempDir()
	hostShell(t, dist, "dpkg-deb -R *.deb "+lab.Quote(unpacked))
	verifyUnit(t, filepath.Join(unpacked, "usr"), "/usr")
	if enabling := hostShell(t, unpacked, `find . -name '*.wants' -o -name '*.preset' -o -name postinst`); enabling != "" {
		t.Errorf("the package may enable its unit, through %s", enabling)
	}
	wantContains(t, hostShell(t, dist, "tar -xOf *linux*.tar.gz --wildcards '*.service'"), "ExecStart=/usr/local/bin/rdmatrace ")
	for script, magic := range map[string]string{
		"rpm2cpio *.rpm | cpio -i --quiet --to-stdout ./usr/bin/rdmatrace": "\x7fELF",
		"tar -xOf *macos*.tar.gz --wildcards '*/rdmatrace'":                "\xcf\xfa\xed\xfe",
		"unzip -p *windows*.zip '*/rdmatrace.exe'":                         "MZ",
	} {
		if binary := hostShell(t, dist, script); !strings.HasPrefix(binary, magic) || !strings.Contains(binary, packagedVersion) {
			t.Errorf("%s gives no binary of version %s for its system", script, packagedVersion)
		}
	}
}

// testOnDebian11 installs the package in a root that holds only Debian 11's own packages, and no
// compiler or header. The RNR wait is on the delayed link, since 5.10 ignores the timer over loopback.
func testOnDebian11(t *testing.T, g *guest, userland, dist string) {
	hostShell(t, dist, "cp *.deb rnr "+lab.Quote(g.dir))
	hostShell(t, "programs", "cp delayed-link.sh "+lab.Quote(g.dir))
	output := g.run(fmt.Sprintf(`
		./delayed-link.sh
		mkdir /run/{upper,work,root}
		mount -t overlay -o lowerdir=%s,upperdir=/run/upper,workdir=/run/work overlay /run/root
		mkdir -p /run/root/{dev,proc,sys,case}
		for folder in dev proc sys; do mount --rbind /$folder /run/root/$folder; done
		mount --bind . /run/root/case
		chroot /run/root env -C /case -i PATH=/usr/sbin:/usr/bin:/sbin:/bin bash -ec '
			ldd --version
			dpkg --install *.deb
			rdmatrace --version
			rdmatrace run pingpong --device rxe0 --order prepost --iters 100 -o run.rdt
			rdmatrace record -o rnr.rdt -- ./rnr late -d near0 --server-device far0
			rdmatrace bundle -o case.tar.gz rnr.rdt'`, lab.Quote(userland)))
	wantContains(t, output, ") 2.31\n", "rdmatrace version "+packagedVersion, "receiver not ready")
	if g.report("run.rdt").stage("wait", "rxe").Count == 0 {
		t.Error("the experiment's trace has no wait")
	}
	report := g.report("case.tar.gz")
	report.wantComplete()
	report.wantStalls("rnr-retry", "confirmed")
	wantContains(t, hostShell(t, g.dir, "tar -xOf case.tar.gz rdmatrace-bundle/facts.txt | tr -s ' '"), "rdma-core 33.", "Debian GNU/Linux 11")
}
