// Runs a model on one thread, and prints as JSON its output and the times of its fastest run.
#include <iostream>

#include "minilm.h"
#include "resnet.h"

template <typename Model>
void report(Model model, const Tensor& input, int runs) {
  const Buffer<float>* output = nullptr;
  double fastest = INFINITY;
  std::map<std::string, double> layers;
  do {
    for (auto& [kind, time] : time_in_sparq) time = 0;
    const double total = milliseconds([&] { output = &model.run(input); });
    if (total < fastest) fastest = total, layers = time_in_sparq;
  } while (--runs > 0);

  std::cout.precision(9);
  std::cout << "{\"isa\": \"" << sparq_isa() << "\", \"ms\": " << fastest << ", \"sparq_ms\": {";
  int printed = 0;
  for (const auto& [kind, time] : layers) std::cout << (printed++ ? ", " : "") << '"' << kind << "\": " << time;
  std::cout << "}, \"output\": [";
  for (size_t i = 0; i < output->size(); i++) std::cout << (i ? ", " : "") << (*output)[i];
  std::cout << "]}\n";
}

int main(int count, char** arguments) try {
  if (count != 4 && count != 5) throw std::runtime_error("usage: engine MODEL_FOLDER INPUT.npy RUNS [INT8_LOG]");
  const std::string folder = arguments[1];
  const Tensor input(std::filesystem::path(arguments[2]).replace_extension());
  const int runs = std::stoi(arguments[3]);
  if (Tensor::exists(folder + "/words")) {
    std::ofstream log;
    if (count == 5) log.open(arguments[4], std::ios::binary);
    report(MiniLM(folder, log), input, runs);
  } else {
    report(ResNet(folder), input, runs);
  }
} catch (const std::exception& error) {
  std::cerr << "engine: " << error.what() << "\n";
  return 1;
}
