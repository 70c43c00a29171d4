"""What runs a framework's code. Each runtime keeps all that is particular to it in one folder."""
