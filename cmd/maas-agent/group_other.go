//go:build !unix

package main

import "os/exec"

func cancelAsGroup(*exec.Cmd) {}
