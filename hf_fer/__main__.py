from hf_fer.cli import main

main(prog_name="hf-fer")
