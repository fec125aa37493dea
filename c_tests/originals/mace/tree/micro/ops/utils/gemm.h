#error "The drop-in must come before this, the original, on the include path"
