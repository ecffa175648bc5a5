from fusiond.cli import main

main(prog_name="fusiond")
