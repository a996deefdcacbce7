"""The command line, which is the only code that prints or exits.

A verb imports what it needs when it runs, so that `--help` and a mistake are answered at once.
"""
