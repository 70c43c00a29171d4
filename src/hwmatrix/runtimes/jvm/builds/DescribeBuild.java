import java.io.File;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import javax.xml.parsers.DocumentBuilderFactory;
import javax.xml.transform.TransformerFactory;
import javax.xml.transform.dom.DOMSource;
import javax.xml.transform.stream.StreamResult;
import org.apache.maven.RepositoryUtils;
import org.apache.maven.eventspy.AbstractEventSpy;
import org.apache.maven.execution.ExecutionEvent;
import org.apache.maven.execution.MavenSession;
import org.apache.maven.model.Dependency;
import org.apache.maven.model.Exclusion;
import org.apache.maven.model.Plugin;
import org.apache.maven.model.PluginExecution;
import org.apache.maven.project.DefaultDependencyResolutionRequest;
import org.apache.maven.project.DependencyResolutionException;
import org.apache.maven.project.MavenProject;
import org.apache.maven.project.ProjectDependenciesResolver;
import org.apache.maven.toolchain.Toolchain;
import org.apache.maven.toolchain.ToolchainManager;
import org.codehaus.plexus.PlexusContainer;
import org.codehaus.plexus.util.xml.Xpp3Dom;
import org.eclipse.aether.RepositorySystem;
import org.eclipse.aether.RepositorySystemSession;
import org.eclipse.aether.artifact.Artifact;
import org.eclipse.aether.collection.CollectRequest;
import org.eclipse.aether.graph.DependencyFilter;
import org.eclipse.aether.graph.DependencyNode;
import org.eclipse.aether.resolution.DependencyRequest;
import org.eclipse.aether.resolution.DependencyResult;
import org.eclipse.aether.util.filter.DependencyFilterUtils;
import org.w3c.dom.Element;

/**
 * A Maven extension that writes out each module's class path and effective settings. It then ends Maven before any
 * plugin has run, so nothing in the project is changed.
 */
public class DescribeBuild extends AbstractEventSpy {
    private static final DependencyFilter FOR_RUNNING = DependencyFilterUtils.classpathFilter("runtime");

    private final DependencyFilter published = (node, parents) -> node.getDependency() == null || !isModule(node.getArtifact());
    private PlexusContainer container;
    private MavenSession session;

    @Override
    public void init(Context context) {
        container = (PlexusContainer) context.getData().get("plexus");
    }

    @Override
    public void onEvent(Object event) {
        if (!(event instanceof ExecutionEvent) || ((ExecutionEvent) event).getType() != ExecutionEvent.Type.SessionStarted) {
            return;
        }
        session = ((ExecutionEvent) event).getSession();
        try {
            Element build = DocumentBuilderFactory.newInstance().newDocumentBuilder().newDocument().createElement("build");
            build.setAttribute("jdk", System.getProperty("java.specification.version"));
            build.setAttribute("repository", session.getLocalRepository().getBasedir());
            addProperties(build, "userProperty", session.getUserProperties());
            for (MavenProject project : session.getProjects()) {
                describe(add(build, "module"), project);
            }
            StreamResult file = new StreamResult(new File(System.getenv("HWMATRIX_DESCRIPTION"), "build.xml").getPath());
            TransformerFactory.newInstance().newTransformer().transform(new DOMSource(build), file);
            System.exit(0);
        } catch (Exception | LinkageError error) {
            System.out.println("[ERROR] " + error);
            System.exit(1);
        }
    }

    private void describe(Element module, MavenProject project) throws Exception {
        module.setAttribute("group", project.getGroupId());
        module.setAttribute("artifact", project.getArtifactId());
        module.setAttribute("version", project.getVersion());
        module.setAttribute("packaging", project.getPackaging());
        module.setAttribute("folder", project.getBasedir().getPath());
        module.setAttribute("output", project.getBuild().getDirectory());
        module.setAttribute("finalName", project.getBuild().getFinalName());
        module.setAttribute("classes", project.getBuild().getOutputDirectory());
        module.setAttribute("testClasses", project.getBuild().getTestOutputDirectory());
        module.setAttribute("testSources", project.getBuild().getTestSourceDirectory());
        addProperties(module, "property", project.getProperties());
        for (String name : new String[] {"surefire", "jar", "compiler", "toolchains", "enforcer"}) {
            addPlugin(module, project, project.getPlugin("org.apache.maven.plugins:maven-" + name + "-plugin"));
        }
        addPlugin(module, project, project.getPlugin("org.scalatest:scalatest-maven-plugin"));

        DefaultDependencyResolutionRequest request = new DefaultDependencyResolutionRequest(project, session.getRepositorySession());
        request.setResolutionFilter(published);
        try {
            addDependencies(module, container.lookup(ProjectDependenciesResolver.class).resolve(request).getDependencyGraph());
        } catch (DependencyResolutionException error) {
            module.setAttribute("problem", error.getMessage());
        }
    }

    private boolean isModule(Artifact artifact) {
        return session.getProjects().stream().anyMatch(project -> project.getGroupId().equals(artifact.getGroupId())
                && project.getArtifactId().equals(artifact.getArtifactId())
                && project.getVersion().equals(artifact.getBaseVersion()));
    }

    /** Adds the dependencies in class-path order. Those that are modules of this build have no file. */
    private void addDependencies(Element module, DependencyNode parent) {
        for (DependencyNode node : parent.getChildren()) {
            addDependency(module, node.getArtifact()).setAttribute("scope", node.getDependency().getScope());
            addDependencies(module, node);
        }
    }

    private Element addDependency(Element parent, Artifact artifact) {
        Element dependency = add(parent, "dependency");
        dependency.setAttribute("group", artifact.getGroupId());
        dependency.setAttribute("artifact", artifact.getArtifactId());
        dependency.setAttribute("version", artifact.getVersion());
        dependency.setAttribute("classifier", artifact.getClassifier());
        dependency.setAttribute("extension", artifact.getExtension());
        dependency.setAttribute("file", isModule(artifact) ? "" : artifact.getFile().getPath());
        return dependency;
    }

    /** Adds one of Surefire's `additionalClasspathDependencies`. Each is resolved alone, with what it needs to run. */
    private void addAdditionalDependency(Element execution, MavenProject project, Xpp3Dom written) throws Exception {
        Map<String, String> fields = values(written);
        Dependency dependency = new Dependency();
        dependency.setGroupId(fields.get("groupId"));
        dependency.setArtifactId(fields.get("artifactId"));
        dependency.setVersion(fields.get("version"));
        dependency.setClassifier(fields.get("classifier"));
        dependency.setScope(fields.get("scope"));
        dependency.setType(fields.getOrDefault("type", "jar"));
        for (Xpp3Dom each : children(written.getChild("exclusions"))) {
            Exclusion exclusion = new Exclusion();
            exclusion.setGroupId(values(each).get("groupId"));
            exclusion.setArtifactId(values(each).get("artifactId"));
            dependency.addExclusion(exclusion);
        }
        RepositorySystemSession repositories = session.getRepositorySession();
        CollectRequest roots = new CollectRequest()
                .setDependencies(Collections.singletonList(RepositoryUtils.toDependency(dependency, repositories.getArtifactTypeRegistry())))
                .setRepositories(project.getRemoteProjectRepositories());
        DependencyRequest request = new DependencyRequest(roots, DependencyFilterUtils.andFilter(FOR_RUNNING, published));
        try {
            DependencyResult result = container.lookup(RepositorySystem.class).resolveDependencies(repositories, request);
            addForRunning(execution, result.getRoot());
        } catch (org.eclipse.aether.resolution.DependencyResolutionException error) {
            execution.setAttribute("problem", error.getMessage());
        }
    }

    private void addForRunning(Element execution, DependencyNode parent) {
        for (DependencyNode node : parent.getChildren()) {
            if (FOR_RUNNING.accept(node, Collections.emptyList())) {
                addDependency(execution, node.getArtifact());
                addForRunning(execution, node);
            }
        }
    }

    /** Adds the JDK that meets these requirements. Its `java` is empty if the user's toolchains have none. */
    private void addToolchain(Element execution, Xpp3Dom requirements) throws Exception {
        if (requirements != null) {
            List<Toolchain> found = container.lookup(ToolchainManager.class).getToolchains(session, "jdk", values(requirements));
            add(execution, "toolchain").setAttribute("java", found.isEmpty() ? "" : found.get(0).findTool("java"));
        }
    }

    private void addPlugin(Element module, MavenProject project, Plugin plugin) throws Exception {
        if (plugin == null) {
            return;
        }
        Element element = add(module, plugin.getArtifactId());
        element.setAttribute("version", String.valueOf(plugin.getVersion()));
        for (Dependency each : plugin.getDependencies()) {
            add(element, "uses").setTextContent(each.getGroupId() + ":" + each.getArtifactId() + ":" + each.getVersion());
        }
        for (PluginExecution each : plugin.getExecutions()) {
            Element execution = add(element, "execution");
            execution.setAttribute("id", each.getId());
            execution.setAttribute("phase", each.getPhase() == null ? "test" : each.getPhase());
            execution.setAttribute("goals", String.join(" ", each.getGoals()));
            Xpp3Dom settings = (Xpp3Dom) each.getConfiguration();
            addSettings(execution, settings);
            addToolchain(execution, child(settings, "jdkToolchain"));
            addToolchain(execution, child(child(settings, "toolchains"), "jdk"));
            for (Xpp3Dom dependency : children(child(settings, "additionalClasspathDependencies"))) {
                addAdditionalDependency(execution, project, dependency);
            }
        }
    }

    private static void addSettings(Element parent, Xpp3Dom settings) {
        for (Xpp3Dom child : children(settings)) {
            Element setting = add(parent, "setting");
            setting.setAttribute("name", child.getName());
            setting.setAttribute("value", child.getValue() == null ? "" : child.getValue());
            addSettings(setting, child);
        }
    }

    private static Xpp3Dom child(Xpp3Dom parent, String name) {
        return parent == null ? null : parent.getChild(name);
    }

    private static Xpp3Dom[] children(Xpp3Dom parent) {
        return parent == null ? new Xpp3Dom[0] : parent.getChildren();
    }

    private static Map<String, String> values(Xpp3Dom parent) {
        Map<String, String> values = new HashMap<>();
        for (Xpp3Dom child : parent.getChildren()) {
            if (child.getValue() != null) {
                values.put(child.getName(), child.getValue());
            }
        }
        return values;
    }

    private static void addProperties(Element parent, String tag, Properties properties) {
        for (Map.Entry<Object, Object> entry : properties.entrySet()) {
            Element property = add(parent, tag);
            property.setAttribute("name", String.valueOf(entry.getKey()));
            property.setAttribute("value", String.valueOf(entry.getValue()));
        }
    }

    private static Element add(Element parent, String tag) {
        return (Element) parent.appendChild(parent.getOwnerDocument().createElement(tag));
    }
}
