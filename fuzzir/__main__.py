from fuzzir.cli import main

main()
