from hwmatrix.cli import main

main()
