#pragma once

// Operations per second that one core sustains from registers, two per multiply-add.
struct Peak {
    double f32;
    double int8;  // with the fastest instructions that are exact on full-range bytes
};

Peak measure_peak();
