"""Builds and lints plugin projects in every language, with pinned toolchains."""
