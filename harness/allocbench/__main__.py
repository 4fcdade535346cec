from allocbench.cli import main

main()
