import java.io.IOException;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.junit.platform.engine.DiscoverySelector;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.launcher.LauncherDiscoveryRequest;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;

/** Chooses the tests that are left after a crash. cell/suite.py describes the file that it reads. */
class HwmatrixRestart {
    /** With a class's name after it, this is the id of the time in which that class is loaded. */
    static final String LOADING = "[loading]";
    /** Nothing says how many invocations a parameterized test has, so this many further ones are asked for. */
    private static final int FURTHER_INVOCATIONS = 2000;
    private static final Pattern NUMBERED = Pattern.compile("\\[([\\w-]+:#|iteration:)(\\d{1,9})\\]");
    /** A class of an engine that cannot select its single tests by id. Those that are done are filtered out. */
    private static final Pattern WHOLE_CLASS =
            Pattern.compile("\\[engine:(testng|scalatest|kotest)\\]/\\[\\w+:([^\\]]*)\\]");

    private final Set<String> done = new HashSet<>();
    private final Set<String> crashed = new HashSet<>();
    /** The last segments of the ids below each ancestor of what is done or crashed. */
    private final Map<String, Set<String>> children = new HashMap<>();
    private final Set<String> chosen = new LinkedHashSet<>();
    /** The methods that run again although they are done, since others depend on them. */
    private final Set<String> needed = new HashSet<>();
    private final Set<String> lastAskedFor = new HashSet<>();

    /** The tests that cannot run because their class crashed, each with that class. */
    final Map<TestIdentifier, TestIdentifier> stranded = new HashMap<>();
    /** The number of containers whose further tests could not be asked for. */
    int incomplete;
    /** Tells apart the runs of one engine, each with other classes. */
    String batch = "";

    HwmatrixRestart(String record) throws IOException {
        Path file = Paths.get(record + ".chosen");
        String text = Files.exists(file) ? new String(Files.readAllBytes(file), StandardCharsets.UTF_8) : "";
        for (String entry : text.split("\0")) {
            if (!entry.isEmpty()) {
                (entry.startsWith("!") ? crashed : done).add(entry.substring(1));
                noteAncestors(entry.substring(1));
            }
        }
    }

    private void noteAncestors(String id) {
        for (int cut = id.lastIndexOf("]/["); cut >= 0; cut = id.lastIndexOf("]/[")) {
            children.computeIfAbsent(id.substring(0, cut + 1), key -> new HashSet<>()).add(id.substring(cut + 2));
            id = id.substring(0, cut + 1);
        }
    }

    boolean isRestart() {
        return !crashed.isEmpty() || !done.isEmpty();
    }

    /** Returns the id under which something is recorded. */
    String key(TestIdentifier node) {
        return node.getParentId().isPresent() ? node.getUniqueId() : keyOfEngine(node.getUniqueId());
    }

    String keyOfEngine(String id) {
        return id + batch;
    }

    /** Returns the same request, for just the tests of its plan that are left, or null if none is. */
    LauncherDiscoveryRequest narrowed(LauncherDiscoveryRequest request, TestPlan plan, Set<String> dependedOn) {
        chosen.clear();
        stranded.clear();
        plan.getRoots().forEach(root -> choose(plan, root));
        if (chosen.stream().anyMatch(id -> id.startsWith("[engine:testng]"))) {
            needed.addAll(dependedOn);
            chosen.addAll(dependedOn);
        }
        Set<DiscoverySelector> selectors = new LinkedHashSet<>();
        for (String id : chosen) {
            Matcher whole = WHOLE_CLASS.matcher(id);
            selectors.add(!whole.lookingAt() ? DiscoverySelectors.selectUniqueId(id)
                    : whole.group(1).equals("scalatest") ? DiscoverySelectors.selectClass(whole.group(2))
                    : DiscoverySelectors.selectUniqueId(whole.group()));
        }
        List<PostDiscoveryFilter> filters = new ArrayList<>(request.getPostDiscoveryFilters());
        filters.add(test -> {
            String id = test.getUniqueId().toString();
            return FilterResult.includedIf(!isSettled(id) || needed.contains(id));
        });
        // A proxy keeps the request's other filters and its configuration, whichever version of JUnit defines them.
        Class<?>[] type = {LauncherDiscoveryRequest.class};
        return selectors.isEmpty() ? null : (LauncherDiscoveryRequest) Proxy.newProxyInstance(
                type[0].getClassLoader(), type, (proxy, method, arguments) -> {
                    switch (method.getName()) {
                        case "getSelectorsByType":
                            Class<?> kind = (Class<?>) arguments[0];
                            return selectors.stream().filter(kind::isInstance).collect(Collectors.toList());
                        case "getPostDiscoveryFilters": return filters;
                        default: return method.invoke(request, arguments);
                    }
                });
    }

    /** Notes a test that appeared during the run. If it was the last one asked for, more may lie beyond it. */
    void registered(TestIdentifier test) {
        incomplete += lastAskedFor.contains(test.getUniqueId()) ? 1 : 0;
    }

    private void choose(TestPlan plan, TestIdentifier node) {
        String id = key(node);
        if (crashed.contains(id)) {
            for (TestIdentifier test : plan.getDescendants(node)) {
                if (test.isTest() && !isSettled(test.getUniqueId())) {
                    stranded.put(test, node);
                }
            }
        } else if (done.contains(id)) {
            return;
        } else if (!plan.getChildren(node).isEmpty()) {
            plan.getChildren(node).forEach(child -> choose(plan, child));
        } else if (!node.getParentId().isPresent()) {
            return;
        } else if (children.containsKey(id) && !id.startsWith("[engine:testng]") && !id.startsWith("[engine:kotest]")) {
            chooseFurtherInvocations(id); // With those two, HwmatrixTestNG and HwmatrixKotest pass over what is done.
        } else {
            chosen.add(id);
        }
    }

    /** Chooses the rest of a parameterized, repeated or dynamic test, whose parts JUnit numbers as it goes. */
    private void chooseFurtherInvocations(String id) {
        Set<String> kinds = new HashSet<>();
        int highest = 0;
        for (String segment : children.get(id)) {
            Matcher numbered = NUMBERED.matcher(segment);
            if (!numbered.matches()) {
                incomplete++;
                return;
            }
            kinds.add(numbered.group(1));
            highest = Math.max(highest, Integer.parseInt(numbered.group(2)));
        }
        if (kinds.contains("dynamic-test:#") || kinds.contains("dynamic-container:#")) {
            kinds.add("dynamic-test:#");
            kinds.add("dynamic-container:#");
        }
        for (String kind : kinds) {
            String child = "";
            for (int number = 1; number <= highest + FURTHER_INVOCATIONS; number++) {
                child = id + "/[" + kind + number + "]";
                if (isSettled(child)) {
                    continue;
                } else if (children.containsKey(child)) {
                    chooseFurtherInvocations(child);
                } else {
                    chosen.add(child);
                }
            }
            lastAskedFor.add(child);
        }
    }

    boolean isSettled(String id) {
        return done.contains(id) || crashed.contains(id);
    }

    boolean crashedOnLoading(String name) {
        return crashed.contains(LOADING + name);
    }

    /** Says whether something must not run again. What is done and holds others is entered, in case some are left. */
    boolean isPassedOver(String id) {
        String parent = id.substring(0, id.lastIndexOf("]/[") + 1);
        return crashed.contains(id)
                || done.contains(id) && !children.containsKey(id) && !needed.contains(id) && !needed.contains(parent);
    }
}
