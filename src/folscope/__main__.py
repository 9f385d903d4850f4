from folscope.cli.main import main

main()
