"""Follows who holds each array through the source, to prove that nothing reads a donated one."""
