// Races a build of sparq against the packaged libraries that do the same jobs.
#include <cpuinfo.h>
#include <getopt.h>
#include <sys/prctl.h>

#include <cstdio>
#include <filesystem>
#include <regex>
#include <sstream>

#include "peers.h"
#include "report.h"

namespace {

const char* const usage = R"(usage: run [FAMILY...] [OPTION...]
Families: spmdm, qgemm, sgemm, gemv, csc, sparseconv, qconv, sconv, pruned, blocks, feature, templates, attention.
The default is all.
  -w, --workloads LIST  a workload file, or the name of one in benches/race/workloads (main); may be repeated
  -r, --rows REGEX      only the rows whose name contains a match
  -m, --modes A,B       only these modes: compute, slice, call, packed, nhwc, create
  -s, --seconds S       time for the turns of each row (2)
      --versus RIVALS   peers (the default); threads: our two threads against our one;
                        strategies: AUTO against the forced dense and sparse engines;
                        or the path of another libsparq.so: our build against that one
      --lib FILE        race this libsparq.so rather than build one
      --tsv FILE        also write the results there
  -v, --verbose         print every rival's time
SPARQ_ISA caps the peers as it caps sparq. The exit status is 1 if sparq refuses a call or gives a wrong output.
)";

const std::map<std::string, Family*> families{
    {"spmdm", spmdm}, {"qgemm", qgemm},   {"sgemm", sgemm},         {"csc", csc},         {"sparseconv", sparseconv},
    {"qconv", qconv}, {"pruned", pruned}, {"blocks", blocks},       {"feature", feature}, {"templates", templates},
    {"gemv", gemv},   {"sconv", sconv},   {"attention", attention},
};

struct Options {
    std::set<std::string> families;
    std::vector<std::string> lists;
    std::string rows, modes, versus = "peers", library, tsv;
    double seconds = 2;
    bool verbose = false;
};

template <class Table>
const std::string& known(const Table& table, const std::string& key, const std::string& what) {
    if (!table.contains(key)) throw std::runtime_error("unknown " + what + " '" + key + "'; see --help");
    return key;
}

Options parse_options(int count, char** words) {
    const option names[]{{"workloads", 1, nullptr, 'w'}, {"rows", 1, nullptr, 'r'},
                         {"modes", 1, nullptr, 'm'},     {"seconds", 1, nullptr, 's'},
                         {"versus", 1, nullptr, 'V'},    {"lib", 1, nullptr, 'l'},
                         {"tsv", 1, nullptr, 't'},       {"verbose", 0, nullptr, 'v'},
                         {"help", 0, nullptr, 'h'},      {}};
    Options options;
    for (int letter; (letter = getopt_long(count, words, "w:r:m:s:vh", names, nullptr)) != -1;) switch (letter) {
            case 'w': options.lists.push_back(optarg); break;
            case 'r': options.rows = optarg; break;
            case 'm': options.modes = optarg; break;
            case 's': options.seconds = std::stod(optarg); break;
            case 'V': options.versus = optarg; break;
            case 'l': options.library = optarg; break;
            case 't': options.tsv = optarg; break;
            case 'v': options.verbose = true; break;
            default: std::fputs(usage, stderr), std::exit(letter == 'h' ? 0 : 2);
        }
    for (int i = optind; i < count; i++) options.families.insert(known(families, words[i], "family"));
    if (options.lists.empty()) options.lists = {"main"};
    return options;
}

Modes parse_modes(const std::string& list) {
    Modes modes;
    std::istringstream words(list);
    for (std::string word; std::getline(words, word, ',');)
        modes.insert(known(Modes{"compute", "slice", "call", "packed", "nhwc", "create"}, word, "mode"));
    return modes;
}

std::vector<Workload> select_workloads(const Options& options) {
    std::vector<Workload> selected;
    const std::regex rows(options.rows);
    for (const std::string& list : options.lists) {
        std::ifstream file(std::filesystem::is_regular_file(list) ? list : HERE "/workloads/" + list + ".tsv");
        if (!file) throw std::runtime_error("no workload list '" + list + "'");
        for (std::string line; std::getline(file, line);) {
            Workload workload;
            std::getline(std::istringstream(line) >> workload.family >> workload.name >> std::ws, workload.arguments);
            if (line.empty() || line[0] == '#' || workload.family == "family") continue;
            if ((options.families.empty() || options.families.contains(workload.family)) &&
                std::regex_search(workload.name, rows))
                selected.push_back(workload);
        }
    }
    if (selected.empty()) throw std::runtime_error("no row is selected");
    return selected;
}

// `other_build` is loaded if the rival is one.
std::vector<Variant> line_up(const std::string& versus, const SharedLibrary* ours,
                             std::optional<SharedLibrary>& other_build) {
    constexpr sparq_strategy automatic = SPARQ_STRATEGY_AUTO;
    if (versus == "peers") return {{"sparq", 1, automatic, ours}};
    if (versus == "threads") return {{"two-threads", 2, automatic, ours}, {"one-thread", 1, automatic, ours}};
    if (versus == "strategies")
        return {{"auto", 1, automatic, ours},
                {"dense", 1, SPARQ_STRATEGY_DENSE, ours},
                {"sparse", 1, SPARQ_STRATEGY_SPARSE, ours}};
    if (!std::filesystem::is_regular_file(versus))
        throw std::runtime_error("'" + versus + "' is neither a kind of rival nor a file; see --help");
    other_build.emplace(std::filesystem::canonical(versus));
    if (*other_build == *ours) throw std::runtime_error("--lib and --versus are one file; race a copy of it");
    return {{"sparq", 1, automatic, ours}, {"other-build", 1, automatic, &*other_build}};
}

std::string describe_build(const SharedLibrary& library) {
    sparq_library = &library;
    return std::string(SPARQ(sparq_version)()) + " at " + SPARQ(sparq_isa)();
}

Facts describe_host(const Options& options, const SharedLibrary& library) {
    const auto kib = [](const cpuinfo_cache* cache) { return std::to_string(cache ? cache->size / 1024 : 0) + " KiB"; };
    return {{"cpu", cpuinfo_get_package(0)->name},
            {"caches", "L1d " + kib(cpuinfo_get_l1d_cache(0)) + ", L2 " + kib(cpuinfo_get_l2_cache(0))},
            {"sparq", describe_build(library)},
            {"peers", peer_versions()},
            {"seconds per row", (std::ostringstream() << options.seconds).str()}};
}

int run(const Options& options) {
    const std::vector<Workload> workloads = select_workloads(options);
    const SharedLibrary library(std::filesystem::canonical(options.library));
    std::optional<SharedLibrary> other_build;
    const std::vector<Variant> variants = line_up(options.versus, &library, other_build);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);  // whether a buffer gets huge pages is luck
    configure_peers();

    Facts facts = describe_host(options, library);
    const auto races_ggml = [](const Workload& it) { return it.family == "blocks" || it.family == "attention"; };
    if (options.versus == "peers" && std::ranges::any_of(workloads, races_ggml))
        facts.emplace_back("ggml", ggml_version());
    if (other_build) facts.emplace_back("other build", describe_build(*other_build) + ", " + options.versus);
    Report report(facts, measure_peak(), options.tsv, options.verbose);
    bool failed = false;
    for (const Workload& workload : workloads) {
        row_memory.clear();
        Race race(variants, parse_modes(options.modes.empty() ? workload.text("modes", "") : options.modes));
        const Work work = families.at(known(families, workload.family, "family"))(workload, race);
        if (race.failed) std::fprintf(stderr, "FAILED: %s %s\n", workload.family.c_str(), workload.name.c_str());
        failed |= race.failed;
        take_turns(race.contestants, options.seconds);
        report.add(workload, work, race);
    }
    report.summarise();
    return failed;
}

}  // namespace

int main(int count, char** words) try { return run(parse_options(count, words)); } catch (const std::exception& error) {
    std::fprintf(stderr, "race: %s\n", error.what());
    return 2;
}
