package facts

import (
	"cmp"
	"fmt"
)

// Gigabits is what a PCIe link such as "8.0 GT/s x16" carries in a second, after its line code. It is 0 if that is not known.
func Gigabits(link string) float64 {
	var transfers, lanes float64
	if _, err := fmt.Sscanf(link, "%g GT/s x%g", &transfers, &lanes); err != nil {
		return 0
	}
	if transfers <= 5 {
		return transfers * lanes * 8 / 10
	}
	return transfers * lanes * 128 / 130
}

// Narrowest gives the slowest link between an adapter and its CPU.
func (p *PCI) Narrowest() string { return cmp.Or(p.BridgeLink, p.Link) }

// Gigabits is the rate of the device's fastest port that is up, or 0.
func (d *Device) Gigabits() (fastest float64) {
	for _, port := range d.Ports {
		var rate float64
		if _, err := fmt.Sscanf(port.Rate, "%g Gb/sec", &rate); err == nil && port.State != "DOWN" {
			fastest = max(fastest, rate)
		}
	}
	return fastest
}
