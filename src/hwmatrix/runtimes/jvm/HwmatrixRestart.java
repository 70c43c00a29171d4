import java.io.IOException;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.junit.platform.engine.DiscoverySelector;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.launcher.LauncherDiscoveryRequest;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;

/** Chooses the tests that are left after a crash. cell/suite.py describes the file that it reads. */
class HwmatrixRestart {
    /** Nothing says how many invocations a parameterized test has, so this many further ones are asked for. */
    private static final int FURTHER_INVOCATIONS = 2000;
    private static final Pattern NUMBERED = Pattern.compile("\\[([\\w-]+):#(\\d{1,9})\\]");

    private final Set<String> done = new HashSet<>();
    private final Set<String> crashed = new HashSet<>();
    /** The last segments of the ids below each ancestor of what is done or crashed. */
    private final Map<String, Set<String>> children = new HashMap<>();
    private final List<String> chosen = new ArrayList<>();
    private final Set<String> lastAskedFor = new HashSet<>();

    /** The tests that cannot run because their class crashed, each with that class. */
    final Map<TestIdentifier, TestIdentifier> stranded = new HashMap<>();
    /** The number of containers whose further tests could not be asked for. */
    int incomplete;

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

    /** Returns the same request, with selectors for just the tests of its plan that are left. */
    LauncherDiscoveryRequest narrowed(LauncherDiscoveryRequest request, TestPlan plan) {
        plan.getRoots().forEach(root -> choose(plan, root));
        List<DiscoverySelector> selectors = new ArrayList<>();
        chosen.forEach(id -> selectors.add(DiscoverySelectors.selectUniqueId(id)));
        // A proxy keeps the request's filters and configuration, whichever version of JUnit defines them.
        Class<?>[] type = {LauncherDiscoveryRequest.class};
        return (LauncherDiscoveryRequest) Proxy.newProxyInstance(type[0].getClassLoader(), type,
                (proxy, method, arguments) -> method.getName().equals("getSelectorsByType")
                        ? selectors.stream().filter(((Class<?>) arguments[0])::isInstance).collect(Collectors.toList())
                        : method.invoke(request, arguments));
    }

    /** Notes a test that appeared during the run. If it was the last one asked for, more may lie beyond it. */
    void registered(TestIdentifier test) {
        incomplete += lastAskedFor.contains(test.getUniqueId()) ? 1 : 0;
    }

    private void choose(TestPlan plan, TestIdentifier node) {
        String id = node.getUniqueId();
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
        } else if (children.containsKey(id)) {
            chooseFurtherInvocations(id);
        } else if (node.getParentId().isPresent()) {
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
        if (kinds.contains("dynamic-test") || kinds.contains("dynamic-container")) {
            kinds.add("dynamic-test");
            kinds.add("dynamic-container");
        }
        for (String kind : kinds) {
            String child = "";
            for (int number = 1; number <= highest + FURTHER_INVOCATIONS; number++) {
                child = id + "/[" + kind + ":#" + number + "]";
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
}
