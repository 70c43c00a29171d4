from stringzilla import Str

print("found it at", Str("a" * 500 + "needle").find("needle"))
