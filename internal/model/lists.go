package model

import "slices"

// With returns list and those of items that it lacks. It never writes to list's array, which records share.
func With[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(slices.Clip(list), item)
		}
	}
	return list
}

// Without returns list less items, and leaves list's array alone.
func Without[T comparable](list []T, items ...T) []T {
	var rest []T
	for _, item := range list {
		if !slices.Contains(items, item) {
			rest = append(rest, item)
		}
	}
	return rest
}

// orEmpty makes JSON show [] where it would show null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// Deref returns what a pointer points to, or the zero value.
func Deref[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
