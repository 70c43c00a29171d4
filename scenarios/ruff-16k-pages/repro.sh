#!/bin/sh
echo 'print("hello")' > hello.py
ruff check --no-cache hello.py || exit
echo "$(ruff --version) checked a file"
