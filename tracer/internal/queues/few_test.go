package queues

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestFewActsAsAMap(t *testing.T) {
	var got few[int, int]
	plain, random := map[int]int{}, rand.New(rand.NewPCG(1, 2))
	for step := 1; step < 1000; step++ {
		if key := random.IntN(4); random.IntN(2) == 0 {
			got.set(key, step)
			plain[key] = step
		} else {
			got.delete(key)
			delete(plain, key)
		}
		want(t, maps.Equal(maps.Collect(got.all), plain), true)
		want(t, got.len(), len(plain))
		want(t, got.get(step%4), plain[step%4])
	}
}
