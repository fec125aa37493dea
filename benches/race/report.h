// Scores races, and writes the table and the TSV file.
#pragma once

#include <array>
#include <fstream>

#include "peak.h"
#include "race.h"

using Facts = std::vector<std::pair<std::string, std::string>>;

class Report {
public:
    // `verbose` prints every contestant's time. An empty `tsv_path` writes no file.
    Report(Facts facts, Peak peak, const std::string& tsv_path, bool verbose);
    void add(const Workload& workload, const Work& work, const Race& race);
    void summarise() const;

private:
    struct Score {
        std::string row;
        double exact, any, baseline;  // the rival's time over ours, or NaN if there is none
    };
    void add_mode(const Workload& workload, const Work& work, const Race& race, const Contestant& ours);

    Peak peak_;
    bool verbose_;
    std::ofstream tsv_;
    // By family, mode and group. The empty group has every row.
    std::map<std::array<std::string, 3>, std::vector<Score>> scores_;
};
