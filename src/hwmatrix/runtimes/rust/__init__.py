"""Rust: its test programs, and what `init` writes for a package or a workspace."""
