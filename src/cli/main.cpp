#include "cli/program.h"

int main(int argc, char** argv) { return brinco::cli::run_program(argc, argv); }
