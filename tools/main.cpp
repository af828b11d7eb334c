#include "keel/cli.h"

int main(int argc, char** argv) { return keel::run_command_line(argc, argv); }
