// The same source, compiled by nvcc.
#include "custom_layer.cpp"
