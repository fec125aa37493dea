#include "report.h"

#include <cstdio>

namespace {

template <class... Arguments>
std::string format(const char* pattern, Arguments... arguments) {
    char text[256];
    std::snprintf(text, sizeof text, pattern, arguments...);
    return text;
}

std::string number(const char* pattern, double value) { return std::isnan(value) ? "-" : format(pattern, value); }

std::string label(const Contestant& contestant) { return contestant.name + (contestant.exact ? "" : "(inexact)"); }

// The rival that a family is also compared with, whether or not it is the fastest.
std::string baseline_of(const std::string& family) { return family == "spmdm" ? "libxsmm" : "onednn-packed"; }

template <class... Cells>
void print_line(const Cells&... cells) {
    std::printf("%-10s %-26s %-7s %9s %7s %5s %6s %-22s %6s %8s  %s\n", std::string(cells).c_str()...);
    std::fflush(stdout);
}

}  // namespace

Report::Report(Facts facts, Peak peak, const std::string& tsv_path, bool verbose) : peak_(peak), verbose_(verbose) {
    if (!tsv_path.empty()) {
        tsv_.open(tsv_path);
        if (!tsv_) throw std::runtime_error("cannot write " + tsv_path);
    }
    facts.emplace_back("peak", format("%.0f GFLOP/s f32, %.0f GOP/s exact int8", peak.f32 / 1e9, peak.int8 / 1e9));
    for (const auto& [key, value] : facts) {
        std::printf("%s: %s\n", key.c_str(), value.c_str());
        tsv_ << "# " << key << '\t' << value << '\n';
    }
    std::puts(
        "ratio: the best exact rival's time / ours. any: the same, with inexact rivals too.\n"
        "baseline: libxsmm for spmdm, else packed oneDNN. G/s: operations on non-zeros, or weights sliced or "
        "prepared.\n");
    print_line("family", "row", "mode", "us", "G/s", "peak", "ratio", "best rival", "any", "baseline", "");
    tsv_ << "family\tname\targuments\tmode\tus\trate\tpeak_share\tratio\trival\tany_ratio\tany_rival\tbaseline_ratio"
            "\ttimes\tnote\tgroup\n";
}

void Report::add(const Workload& workload, const Work& work, const Race& race) {
    for (const Contestant& contestant : race.contestants)
        if (contestant.scored) add_mode(workload, work, race, contestant);
}

void Report::add_mode(const Workload& workload, const Work& work, const Race& race, const Contestant& ours) {
    const std::string& mode = *ours.modes.begin();
    const Contestant nobody{"-", {}, false, true, {}, NAN};
    const Contestant *exact = &nobody, *any = &nobody, *baseline = &nobody;
    std::string times;
    for (const Contestant& rival : race.contestants) {
        if (rival.scored || !rival.modes.contains(mode)) continue;
        if (rival.exact && !(exact->seconds < rival.seconds)) exact = &rival;
        if (!(any->seconds < rival.seconds)) any = &rival;
        if (rival.name == baseline_of(workload.family)) baseline = &rival;
        times += (times.empty() ? "" : " ") + label(rival) + format("=%.5g", rival.seconds * 1e6);
    }
    const Score score{workload.name, exact->seconds / ours.seconds, any->seconds / ours.seconds,
                      baseline->seconds / ours.seconds};
    scores_[{workload.family, mode, ""}].push_back(score);
    if (!work.group.empty()) scores_[{workload.family, mode, work.group}].push_back(score);

    const bool preparing = mode == "slice" || mode == "create";
    const double rate = (preparing ? work.weights : work.operations) / ours.seconds;
    const double share = preparing ? NAN : rate / (work.integer ? peak_.int8 : peak_.f32);
    const double us = ours.seconds * 1e6;
    const std::string note = race.notes.contains(mode) ? race.notes.at(mode) : "";
    print_line(workload.family, workload.name, mode, number(us < 10 ? "%.3f" : "%.1f", us),
               number(rate < 1e10 ? "%.3f" : "%.1f", rate / 1e9), number("%.0f%%", 100 * share),
               number("%.2f", score.exact), exact->name, number("%.2f", score.any), number("%.2f", score.baseline),
               (any->exact ? "" : label(*any) + " ") + note);
    if (verbose_) std::printf("    us: %s\n", times.c_str());
    tsv_ << workload.family << '\t' << workload.name << '\t' << workload.arguments << '\t' << mode << '\t' << us << '\t'
         << rate / 1e9 << '\t' << share << '\t' << score.exact << '\t' << exact->name << '\t' << score.any << '\t'
         << label(*any) << '\t' << score.baseline << '\t' << times << '\t' << note << '\t' << work.group << std::endl;
}

void Report::summarise() const {
    std::printf("\nGeometric means\n%-10s %-7s %-16s %6s %6s %8s  %s\n", "family", "mode", "rows", "ratio", "any",
                "baseline", "worst row");
    for (const auto& [key, scores] : scores_) {
        const auto mean = [&](double Score::* ratio) {
            double logs = 0, count = 0;
            for (const Score& score : scores)
                if (!std::isnan(score.*ratio)) logs += std::log(score.*ratio), count++;
            return number("%.2f", std::exp(logs / count));
        };
        const Score& worst = *std::ranges::min_element(scores, {}, &Score::exact);
        const auto& [family, mode, group] = key;
        std::printf("%-10s %-7s %-16s %6s %6s %8s  %.2f %s\n", family.c_str(), mode.c_str(),
                    group.empty() ? "all" : group.c_str(), mean(&Score::exact).c_str(), mean(&Score::any).c_str(),
                    mean(&Score::baseline).c_str(), worst.exact, worst.row.c_str());
    }
}
