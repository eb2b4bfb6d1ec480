from simtl.cli.app import main

main()
