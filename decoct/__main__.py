from decoct.cli import main

main()
