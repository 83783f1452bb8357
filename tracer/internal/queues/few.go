package queues

import "maps"

// few is a map that holds its first entry in place. Most CQs have one QP, and a Go map of one entry takes 200 bytes.
// Its zero value is empty.
type few[K comparable, V any] struct {
	key    K
	value  V
	filled bool
	others map[K]V
}

// get gives the zero value for a key that is not there.
func (f *few[K, V]) get(key K) V {
	if f.filled && f.key == key {
		return f.value
	}
	return f.others[key]
}

func (f *few[K, V]) set(key K, value V) {
	if !f.filled || f.key == key {
		f.key, f.value, f.filled = key, value, true
		delete(f.others, key)
		return
	}
	if f.others == nil {
		f.others = map[K]V{}
	}
	f.others[key] = value
}

func (f *few[K, V]) delete(key K) {
	if f.key == key {
		*f = few[K, V]{others: f.others}
	}
	delete(f.others, key)
}

func (f *few[K, V]) len() int { return int(flag(f.filled)) + len(f.others) }

// all may be used to delete.
func (f *few[K, V]) all(yield func(K, V) bool) {
	if !f.filled || yield(f.key, f.value) {
		maps.All(f.others)(yield)
	}
}
