from aisoc_cost.cli import main

main()
