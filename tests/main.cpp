// The entry point of every test executable that does not bring its own.
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

[[gnu::weak]] int main(int argc, char** argv) { return doctest::Context{argc, argv}.run(); }
