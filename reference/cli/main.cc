#include "command.h"

int main(int argc, char** argv) { return pulsepack::cli::run_command_line(argc, argv); }
